"""A chart's `lookup` sees what a release that it needs leaves, in the same run."""

import base64

import pytest

from moorage import InputError
from tests.builders import config_map, job, secret

LOOKUP = '{{ $db := lookup "v1" "Secret" .Release.Namespace "db" }}\n'
COPY = "apiVersion: v1\nkind: Secret\nmetadata: {name: app}\ndata: {uri: {{ VALUE | quote }}}\n"
TOLERANT = LOOKUP + COPY.replace("VALUE", 'dig "data" "uri" "" $db')
STRICT = LOOKUP + COPY.replace("VALUE", 'required "no database" (dig "data" "uri" "" $db)')
UNTIL_THEN = '{{ if eq (dig "data" "uri" "" $db | b64dec) "first-uri" }}\n---\n'
UNTIL_THEN += "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: extra}\n{{ end }}\n"


def write(project, template, *database, uri="first-uri"):
    app = project.chart("app", a=template) | {"needs": ["db"]}
    web = {"objects": [config_map("web", uri=uri)], "needs": ["app"]}
    return project.write(db=[secret("db", uri=uri), *database], app=app, web=web, other=[config_map("other")])


async def copied(release):
    return base64.b64decode((await release.live(secret("app")))["data"]["uri"]).decode()


@pytest.mark.parametrize("template", [TOLERANT, STRICT], ids=["tolerant", "strict"])
async def test_an_install_and_a_rotation_take_one_run_each(project, release, tools, template, tmp_path_factory):
    saved = tmp_path_factory.mktemp("plans") / "saved"
    for uri in "first-uri", "second-uri":
        plan = await write(project, template, uri=uri).run("plan", out=saved)
        notes = {each.release: " ".join(each.notes) for each in plan.releases}
        assert plan.ok and f"until release db has run, since a chart looks up {release.namespace}/" in notes["app"]
        assert "once release app is known" in notes["web"] and not notes["other"]
        result = await project.apply(plan=saved)
        assert [each.release for each in result.releases] == ["db", "app", "web", "other"]
        assert await copied(release) == uri and (await release.live(config_map("web")))["data"] == {"uri": uri}
    assert await project.writes_nothing()
    assert [each.number for each in await release.sibling("app").history()] == [1, 2]


async def test_a_failure_of_the_needed_release_holds_back_only_what_needs_it(project, release, tools):
    result = await write(project, STRICT, job("broken", pods={"node": {"fail": "Error"}})).run("apply")
    assert [each.ok for each in result.releases] == [False, False, False, True]
    assert "needs release db" in result.releases[1].error and not await release.live(secret("app"))


async def test_a_chart_that_fails_although_its_needs_are_met_is_refused(project, release, tools):
    await write(project, STRICT).apply()
    with pytest.raises(InputError, match="no database"):
        await write(project, STRICT.replace('"db"', '"absent"')).run("apply")


async def test_a_saved_plan_covers_the_unknown_sources_and_what_they_delete(project, release, tools, tmp_path_factory):
    saved = tmp_path_factory.mktemp("plans") / "saved"
    await write(project, STRICT).run("plan", out=saved)
    with pytest.raises(InputError, match="app: the sources or settings differ"):
        await write(project, STRICT + UNTIL_THEN).run("apply", plan=saved)
    assert release.writes() == []
    await project.apply()
    await write(project, STRICT + UNTIL_THEN, uri="second-uri").run("plan", out=saved)
    result = await project.run("apply", plan=saved)
    assert "extra would be deleted, which the plan did not know" in result.releases[1].error
    assert await release.live(config_map("extra"))
