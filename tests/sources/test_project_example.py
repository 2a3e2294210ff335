import shutil
from pathlib import Path

import moorage

PLATFORM = Path(__file__).parents[2] / "examples" / "platform"


def test_the_platform_goes_from_dev_to_prod(sandbox, namespace, tools, tmp_path):
    file = shutil.copytree(PLATFORM, tmp_path / "platform") / "moorage.yaml"
    file.write_text(file.read_text().replace("namespace: shop", f"namespace: {namespace}"))  # the sandbox is shared
    dev, prod = (moorage.read_project(file, env=env) for env in ("dev", "prod"))
    cluster = moorage.Cluster(sandbox.kubeconfig)

    installed = moorage.apply_project(dev, cluster=cluster)
    assert installed.ok, installed.releases
    assert [each.release for each in installed.releases] == ["shop", "operator"]
    assert not moorage.plan_project(dev, cluster=cluster).changed

    assert moorage.apply_project(prod, cluster=cluster, adopt=True).ok
    shop = {each["kind"]: each for each in moorage.show("shop", cluster=cluster, namespace=namespace)}
    web = shop["Deployment"]["spec"]
    assert (web["replicas"], web["template"]["spec"]["containers"][0]["image"]) == (3, "nginx:1.29")
    assert (shop["ConfigMap"]["data"], shop["Database"]["spec"]) == ({"HOST": "shop.example.com"}, {"storage": "50Gi"})
    assert moorage.delete_project(prod, cluster=cluster).ok
