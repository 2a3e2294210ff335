"""A row takes effect with no other change. Tables are read on import, so the rows are added in a new process."""

import json
import subprocess
import sys

from tests.builders import config_map, inside, thing

WITH_ROWS = """
import json, sys
from moorage.manifest import products as p
vault, lease = ("acme.dev", "Vault"), ("acme.dev", "Grant")
p.CLUSTER_SCOPED["acme.dev"] = "Vault"
p.REFERENCES[lease] = (
    p.NameField("spec.vault", vault, "draws on it", ready=True),
    p.NameField("spec.settings.name", ("", "Secret"), "is set up by it", any_kind=True),
)
p.SECRET_MAKERS[lease] = p.MadeSecret("spec.into", awaited=True)
p.CONTROLLERS["acme"] = p.Controller((vault,), "acme/manager")
p.CA_SOURCES["acme.dev/ca-from"] = lease

import moorage
manifest = moorage.load(sys.argv[1])
moved = list(manifest.transform(moorage.transforms.in_namespace("moved")))
print(json.dumps({
    "edges": [f"{e.child.name} {e.reason}: {e.parent.name} {e.wait}" for e in moorage.dependencies(manifest).edges],
    "findings": [each.message for each in moorage.lint(sys.argv[1])],
    "moved": {each["metadata"]["name"]: each["metadata"] for each in moved},
}))
"""


def test_new_rows_order_lint_and_move_a_products_objects(tmp_path):
    def workload(name, **container):
        pod = {"containers": [{"name": "main", **container}]}
        return inside("a", thing("apps/v1", "Deployment", name, spec={"template": {"spec": pod}}))

    spec = {"vault": "main", "into": "login", "settings": {"apiVersion": "v1", "kind": "ConfigMap", "name": "tuning"}}
    hook = thing("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "hook")
    hook["metadata"]["annotations"] = {"acme.dev/ca-from": "a/grant"}
    objects = [
        thing("acme.dev/v1", "Vault", "main"),
        inside("a", thing("acme.dev/v1", "Grant", "grant", spec=spec)),
        inside("a", config_map("tuning")),
        workload("manager", image="acme/manager:1"),
        workload("web", image="web", envFrom=[{"secretRef": {"name": "login"}}]),
        hook,
    ]
    (file := tmp_path / "all.json").write_text("".join(map(json.dumps, objects)))
    seen = json.loads(subprocess.check_output([sys.executable, "-c", WITH_ROWS, file]))
    assert sorted(seen["edges"]) == [
        "grant draws on it: main ready",
        "grant is set up by it: tuning exists",
        "hook takes its CA from it: grant ready",
        "main is handled by it: manager ready",
        "web needs the Secret login that it makes: grant ready",
    ]
    assert seen["findings"] == []
    assert seen["moved"]["main"] == {"name": "main"}
    assert seen["moved"]["hook"]["annotations"] == {"acme.dev/ca-from": "moved/grant"}
