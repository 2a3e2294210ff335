"""What one release takes from another's Secret or ConfigMap: a chart's values, and a restart of its pods."""

import hashlib

import pytest

import moorage
from tests.builders import config_map, secret, workload

TEMPLATE = (
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\ndata: {sum: {{ sha1sum .Values.auth.word | quote }} }"
)
FROM_LOGIN = {"valuesFrom": [{"secretRef": {"name": "login", "key": "password"}, "targetPath": "auth.word"}]}
WEB = workload("web", pods={"volumes": [{"name": "login", "secret": {"secretName": "login"}}]})


def checksum(text):
    return hashlib.sha1(text.encode()).hexdigest()


async def test_values_follow_a_siblings_secret_in_one_run_and_stay_hidden(project, release, tools, tmp_path_factory):
    saved, app = tmp_path_factory.mktemp("plans") / "saved", project.chart("app", a=TEMPLATE) | FROM_LOGIN
    with pytest.raises(moorage.InputError, match=r"release app: valuesFrom: Secret \S+/login does not exist"):
        await project.write(app=app).run("apply")
    for password in "first-password", "second-password":
        plan = await project.write(app=app, keys=[secret("login", password=password)]).run("plan", out=saved)
        assert "until release keys has run" in plan.releases[0].notes[-1]
        result = await project.apply(plan=saved)
        assert (await release.live(config_map("app")))["data"] == {"sum": checksum(password)}
        shown = f"{plan.releases[0].objects} {result.releases[0].objects} {saved.read_bytes()}"
        shown += moorage.to_yaml(await moorage.aio.show("app", **release.options()))
        assert password not in shown and checksum(password) not in shown
    assert await project.writes_nothing()
    for password, codes in ("third-password", ["stale-config"]), ("second-password", []):
        plan = await project.write(app=app, keys=[secret("login", password=password)]).run("plan", "keys")
        assert [each.code for each in plan.releases[0].warnings] == codes

    project.write(app=app)  # the Secret is now only on the cluster
    found = await moorage.aio.values(project.read("app"), cluster=moorage.Cluster(release.kubeconfig))
    assert [(each.path, each.is_hidden) for each in found.charts[0].values] == [("auth.word", True)]
    assert not found.warnings
    await moorage.aio.rollback("app", project=project.read(), **release.options())
    assert (await release.live(config_map("app")))["data"] == {"sum": checksum("first-password")}


async def test_values_pass_along_a_chain_of_releases_on_a_first_install(project, release, tools):
    passing = moorage.to_yaml([secret("passed", password="WORD")]).replace("WORD", "{{ .Values.auth.word }}-passed")
    entry = {"secretRef": {"name": "passed", "key": "password"}, "targetPath": "auth.word"}
    app, middle = project.chart("app", a=TEMPLATE) | {"valuesFrom": [entry]}, project.chart("middle", a=passing)
    web = workload("web", pods={"volumes": [{"name": "passed", "secret": {"secretName": "passed"}}]})
    await project.write(web=[web], app=app, middle=middle | FROM_LOGIN, keys=[secret("login", password="word")]).apply()
    assert (await release.live(config_map("app")))["data"] == {"sum": checksum("word-passed")}


async def test_pods_roll_on_a_siblings_config_whichever_release_is_selected(project, release):
    def write(password):
        return project.write(keys=[secret("login", password=password)], web={"objects": [WEB], "rollOnConfig": True})

    async def template():
        return (await release.live(WEB))["spec"]["template"]

    await write("first-password").apply()
    first = await template()
    assert not (await write("second-password").apply("web")).changed  # the new password is not deployed yet
    [keys] = (await project.apply("keys")).releases
    assert [each.code for each in keys.warnings] == ["stale-config"] and await template() == first
    await project.apply("web")
    assert await template() != first and await project.writes_nothing()
    status = await moorage.aio.status("web", **release.options())  # as the operator's repair, from the record alone
    assert status.ok and not any(each.changes for each in status.objects)
    await write("first-password").apply()
    assert await template() == first
