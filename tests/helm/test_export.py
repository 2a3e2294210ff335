"""`export helm` leaves a release to the real Helm."""

import base64
import json

import pytest
import yaml

import moorage
from moorage import InputError, Sources
from moorage.kube.resources import SECRETS
from moorage.release.applyset import PART_OF
from moorage.sources.render.helm.release import release_json
from tests.builders import config_map, crd, job, secret, workload
from tests.helm.charts import hook, write_chart
from tests.kills import cut_short
from tests.releases import succeeded

SETTINGS, SESSION, WEB = config_map("settings"), secret("session"), workload("web")
TEMPLATE = """apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {{ toJson .Values.data }}
"""
only_helm_4 = pytest.mark.parametrize("helm", ["4"], indirect=True)


@pytest.fixture
def chart(tmp_path):
    return write_chart(tmp_path / "app", TEMPLATE, secret("session", k="{{ randAlphaNum 16 }}"), WEB)


async def deploy(release, chart, *values):
    succeeded(await moorage.aio.apply(release.name, sources := Sources([chart], set=values), **release.options()))
    return sources


def export(release, sources, **options):
    return moorage.aio.export_helm(release.name, sources, **release.options(**options))


async def managers(release, body):
    entries = (await release.live(body))["metadata"]["managedFields"]
    return {each["manager"] for each in entries if not each.get("subresource")} - {"kube-controller-manager"}


async def test_helm_goes_on_with_the_record_as_written(release, helm, chart):
    farewell = hook(config_map("farewell"), "pre-delete", weight=-1)
    write_chart(chart, files={"templates/hook.yaml": farewell, "crds/a.yaml": (widgets := crd(release.group))})
    write_chart(chart, files={"crds/b.yaml": config_map("beside-the-crds")})
    sources = await deploy(release, chart, "data.a=mine", "data.b=dropped")
    session, web = await release.live(SESSION), await release.live(WEB)
    result = succeeded(await export(release, sources))

    assert "Secret session: Helm's next upgrade will replace the generated k" in "\n".join(result.notes)
    assert not await moorage.aio.releases(**release.options())
    assert await managers(release, WEB) == await managers(release, SETTINGS) == {"helm"}
    assert PART_OF not in (await release.live(widgets))["metadata"].get("labels", {})
    [listed] = json.loads(await helm(release, "list", "-o", "json"))
    assert (listed["name"], listed["status"], listed["chart"]) == ("shop", "deployed", "app-1.0.0")
    assert json.loads(await helm(release, "get", "values", "shop", "-o", "json")) == {
        "data": {"a": "mine", "b": "dropped"}
    }
    recorded = list(yaml.safe_load_all(await helm(release, "get", "manifest", "shop")))
    assert sorted(each["kind"] for each in recorded if each) == ["ConfigMap", "Deployment", "Secret"]
    [stored] = await release.client.list(SECRETS, release.namespace, labels="owner=helm")
    templates = {t["name"]: base64.b64decode(t["data"]) for t in json.loads(release_json(stored))["chart"]["templates"]}
    assert templates == {f"templates/{each.name}": each.read_bytes() for each in (chart / "templates").iterdir()}

    await helm(release, "upgrade", "shop", chart, "--set", "data.a=helm")
    assert (await release.live(SETTINGS))["data"] == {"a": "helm"}
    assert (await release.live(SESSION))["data"] != session["data"]
    await helm(release, "rollback", "shop", 1)
    assert (await release.live(SETTINGS))["data"] == {"a": "mine", "b": "dropped"}
    assert (await release.live(SESSION))["data"] == session["data"]
    assert (await release.live(WEB))["spec"] == web["spec"]
    await helm(release, "uninstall", "shop")
    assert not await release.live(SETTINGS)
    assert await release.live(farewell)
    assert await release.live(widgets)


@only_helm_4
async def test_an_import_takes_it_back_and_a_second_export_continues_the_history(release, helm, chart):
    sources = await deploy(release, chart, "data.a=1x")
    session = (await release.live(SESSION))["data"]
    succeeded(await export(release, sources))
    succeeded(await moorage.aio.import_helm(release.name, **release.options()))
    succeeded(await export(release, await deploy(release, chart, "data.a=2x")))
    history = json.loads(await helm(release, "history", "shop", "-o", "json"))
    assert [(each["revision"], each["status"]) for each in history] == [(1, "superseded"), (2, "deployed")]
    assert (await release.live(SESSION))["data"] == session


@only_helm_4
async def test_nothing_is_written_unless_one_chart_gives_what_is_deployed_and_the_user_agrees(release, helm, chart):
    sources = await deploy(release, chart, "data.a=mine")
    (plain := chart.parent / "plain.yaml").write_text(yaml.safe_dump(job("other")))
    before = len(release.writes())
    with pytest.raises(InputError, match="do not give revision 1"):
        await export(release, Sources([chart], set=["data.a=other"]))
    with pytest.raises(InputError, match="cancelled; nothing was changed"):
        await export(release, sources, confirm=lambda _: False)
    assert len(release.writes()) == before
    succeeded(
        await moorage.aio.apply(release.name, both := Sources([chart, plain], set=["data.a=x"]), **release.options())
    )
    with pytest.raises(InputError, match="one chart and nothing else"):
        await export(release, both)


@only_helm_4
async def test_a_value_that_the_chart_looks_up_is_not_said_to_be_replaced(release, helm, tmp_path):
    found = '(lookup "v1" "Secret" .Release.Namespace "session")'
    value = f'{{{{ dig "data" "k" (randAlphaNum 16 | b64enc) {found} }}}}'
    chart = write_chart(
        tmp_path / "app", f"{{apiVersion: v1, kind: Secret, metadata: {{name: session}}, data: {{k: {value} }} }}"
    )
    result = succeeded(await export(release, await deploy(release, chart)))
    assert not any("replace" in note for note in result.notes)


@only_helm_4
async def test_an_export_that_is_cut_short_at_any_write_is_finished_by_the_next(release, helm, tmp_path):
    chart = write_chart(tmp_path / "app", TEMPLATE)
    sources = await deploy(release, chart, "data.a=mine")
    assert await cut_short(lambda: export(release, sources)) > 2
    assert not await moorage.aio.releases(**release.options())
    assert not await release.client.get(SECRETS, release.namespace, "moorage.shop")
    assert await managers(release, SETTINGS) == {"helm"}
    assert len(json.loads(await helm(release, "history", "shop", "-o", "json"))) == 1
