"""What a chart sees, what becomes of its empty values, and when it is a change."""

import base64
import json

import pytest

import moorage
from moorage import Patch, Sources, to_yaml
from moorage.predicates import targets
from moorage.report.summary import summary_lines
from tests.builders import annotated, config_map, crd, job, secret, service, thing, widget, workload
from tests.helm.charts import hook, write_chart
from tests.releases import succeeded

WORLD = config_map(
    "world",
    release="{{ .Release.Revision }} {{ .Release.IsInstall }} {{ .Release.IsUpgrade }} {{ .Values.n }}",
    removed='{{ .Capabilities.APIVersions.Has "policy/v1beta1" }}',
    own='{{ .Capabilities.APIVersions.Has (print .Release.Namespace ".example.com/v1/Widget") }}',
)
IF_OURS = """{{- $old := lookup "v1" "ConfigMap" .Release.Namespace "guarded" }}
{{- if or (not $old) (eq (index $old.metadata.annotations "meta.helm.sh/release-name") .Release.Name) }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: guarded}}
{{- end }}"""
KEPT = """{{- $old := lookup "v1" "Secret" .Release.Namespace "kept" }}
apiVersion: v1
kind: Secret
metadata: {name: kept}
data: {password: {{ dig "data" "password" (randAlpha 12 | b64enc) $old }} }
"""
CERTIFICATE = """{{- $signed := genSignedCert "web" nil nil 1 (genCAWithKey "ca" 1 (genPrivateKey "ecdsa")) }}
apiVersion: v1
kind: Secret
metadata: {name: tls}
data: {crt: {{ b64enc $signed.Cert }}, raw: {{ randBytes 200 }} }
"""
ONCE = """{{- if not (lookup "v1" "Secret" .Release.Namespace "once") }}
{apiVersion: v1, kind: Secret, metadata: {name: once, annotations: {helm.sh/hook: pre-install}}}
{{- end }}"""
OUTSIDE = '(lookup "v1" "ConfigMap" .Release.Namespace "outside").data.word'


@pytest.fixture
def app(tmp_path):
    return tmp_path / "app"


def run(command, release, chart, options=None, **sources):
    return command(release.name, Sources([chart], **sources), **release.options(**options or {}))


async def apply(release, chart, options=None, **sources):
    return succeeded(await run(moorage.aio.apply, release, chart, options, **sources))


async def is_no_change(release, chart, **sources):
    before = len(release.writes())
    return not (await apply(release, chart, **sources)).changed and len(release.writes()) == before


async def data(release, body):
    return (await release.live(body))["data"]


@pytest.mark.usefixtures("helm")
async def test_a_chart_sees_what_helm_would_show_it(release, app):
    write_chart(app, WORLD, IF_OURS, widget(release.group), files={"crds/widget.yaml": crd(release.group)})
    await apply(release, app, set=["n=a"])
    assert await data(release, WORLD) == {"release": "1 true false a", "removed": "false", "own": "true"}
    assert await is_no_change(release, app, set=["n=a"])
    await apply(release, app, set=["n=b"])
    assert (await data(release, WORLD))["release"] == "2 false true b"
    assert await release.live(config_map("guarded"))


@pytest.mark.usefixtures("tools")
async def test_a_crd_that_was_there_before_is_left_with_a_warning_at_each_change(release, app):
    async def warnings(**labels):
        changed = crd(release.group)
        changed["metadata"]["labels"] = labels
        write_chart(app, config_map("a"), files={"crds/widget.yaml": changed})
        return [each for each in (await apply(release, app)).warnings if "to upgrade it, use --adopt" in each]

    await release.outsider_applies(crd(release.group))
    assert [len(await warnings(version=version)) for version in "112"] == [1, 0, 1]


async def test_empty_values_are_stored_as_under_helm_also_after_importing(release, helm, app):
    container = {"args": ["a", None, "b"], "resources": {"limits": {"cpu": None}}, "securityContext": None}
    pods = annotated(workload("web", replicas=0)["spec"]["template"], {"a": None})
    pods["spec"] = {"nodeSelector": {"a": None}, "containers": [pods["spec"]["containers"][0] | container]}
    marks = {"labels": {"a": None}, "annotations": {"a": None, "helm.sh/resource-policy": None}}
    objects = [
        thing("v1", "Secret", "s", data={"a": None}, stringData={"b": None}, **marks),
        thing("v1", "ConfigMap", "c", data={"a": None}, binaryData={"b": None}),
        service("web", selector={"a": None}, clusterIP=None),
        workload("web", replicas=0, template=pods),
    ]

    async def stored():
        lives = [await release.live(each) for each in objects]
        marked = [lives[0]["metadata"][key].get("a") for key in marks]
        return marked, [{key: each.get(key) for key in ("data", "binaryData", "spec")} for each in lives]

    await helm(release, "install", release.name, write_chart(app, *objects))
    theirs = await stored()
    succeeded(await moorage.aio.import_helm(release.name, **release.options()))
    assert (await release.status()).ok
    await apply(release, app)
    assert await stored() == theirs
    rendered = {each["kind"]: each for each in moorage.render(Sources([app]))}
    assert rendered["Secret"]["data"] == {"a": "", "b": ""} == theirs[1][0]["data"]


@pytest.mark.usefixtures("tools")
async def test_generated_values_are_no_change_until_something_else_is(release, app):
    marks = {"checksum": '{{ include "app/templates/0.yaml" . | sha256sum }}', "day": '{{ now | date "2006" }}'}
    write_chart(
        app,
        KEPT,
        CERTIFICATE,
        ONCE,
        annotated(config_map("web", file="level: {{ .Values.level }}\nsalt: {{ uuidv4 }}\n"), marks),
        config_map("named-{{ randAlpha 8 | lower }}", revision="{{ .Release.Revision }}"),
        hook(config_map("migrate-{{ now | unixEpoch }}"), "pre-upgrade"),
        hook(config_map("check-{{ randAlpha 5 | lower }}"), "test"),
    )
    (values := app.parent / "values.yaml").write_text("level: a")
    assert not (await apply(release, app, values=[values])).warnings
    password = await data(release, secret("kept"))
    values.write_text("level: a  # a comment changes nothing")
    assert await is_no_change(release, app, values=[values])
    assert not (await run(moorage.aio.plan, release, app, values=[values])).changed
    assert (await run(moorage.aio.status, release, app, values=[values])).ok

    notes = (await apply(release, app, set=["level=b"])).notes
    assert "Secret" not in str(notes)
    assert "ConfigMap web: data.file, metadata.annotations.day are generated anew" in notes
    assert "check-" not in str(notes)
    assert await data(release, secret("kept")) == password
    succeeded(await release.rollback())
    assert await is_no_change(release, app, values=[values])


@pytest.mark.usefixtures("tools")
async def test_a_change_that_hides_in_a_generated_value_is_not_missed(release, app):
    listed = '{{ range (lookup "v1" "Secret" .Release.Namespace "").items }}{{ end }}'
    hashed = config_map("hashed", all=f"{listed}{{{{ print {OUTSIDE} .Values.n (randAlpha 9) | sha1sum }}}}")
    await release.outsider_applies(config_map("outside", word="a"))
    await apply(release, write_chart(app, hashed))
    assert await is_no_change(release, app)
    await release.outsider_applies(config_map("outside", word="b"))
    assert (await apply(release, app)).revision == 2
    assert (await apply(release, app, set=["n=1"])).revision == 3
    assert (await apply(release, app, {"config": {"hashed": {"all": "mine"}}}, set=["n=1"])).revision == 4
    assert (await apply(release, app, set=["n=1"])).revision == 5


@pytest.mark.usefixtures("tools")
async def test_an_image_or_a_patch_is_a_change_even_for_a_hook_or_a_generated_value(release, app):
    write_chart(
        app, config_map("salt", a="{{ uuidv4 }}"), hook(job("clean-up-{{ randAlpha 5 | lower }}"), "pre-delete"), ONCE
    )
    await apply(release, app)
    assert await is_no_change(release, app, images={"another-releases": ":2", "app": ":1"})

    assert (await apply(release, app, images={"app": ":2"})).revision == 2
    assert "image: app:2" in to_yaml(await moorage.aio.show(release.name, **release.options()))
    assert await is_no_change(release, app, images={"app": ":2", "another-releases": ":3"})

    assert (await apply(release, app, patches=[Patch({"data": {"a": "pinned"}}, {"kind": "ConfigMap"})])).revision == 3
    assert await is_no_change(release, app, patches=[Patch({"data": {"a": "pinned"}}, {"kind": "ConfigMap"})])
    assert (await apply(release, app)).revision == 4
    assert await data(release, config_map("salt")) != {"a": "pinned"}
    assert (await apply(release, app, patches=[Patch({"spec": {"backoffLimit": 9}}, {"kind": "Job"})])).revision == 5


@pytest.mark.usefixtures("tools")
async def test_a_generated_value_outlasts_a_selection_that_changes_nothing(release, app):
    write_chart(app, config_map("salt", a="{{ uuidv4 }}"), config_map("level", a="{{ .Values.n }}"))
    await apply(release, app)
    assert "generated anew" in str((await apply(release, app, set=["n=2"])).notes)
    salt, level = await data(release, config_map("salt")), {"only": targets("configmap/level")}
    for options, values in ({}, ["n=2"]), (level, ["n=2"]), (level, ["n=2", "unused=1"]), ({}, ["n=2"]):
        result = await apply(release, app, options, set=values)
        assert (result.revision, result.notes, await data(release, config_map("salt"))) == (2, (), salt)


@pytest.mark.usefixtures("tools")
async def test_each_revision_runs_hooks_that_were_rendered_for_it(release, app):
    moment = hook(
        config_map("moment", at="{{ .Release.IsInstall }} {{ .Release.Revision }}"), "pre-install,pre-upgrade"
    )
    await apply(release, write_chart(app, moment, config_map("level", a="{{ .Values.n }}")))
    await apply(release, app, {"roll_on_config": True})
    assert await data(release, moment) == {"at": "false 2"}
    await apply(release, app, {"roll_on_config": True, "only": targets("configmap/level")}, set=["n=1"])
    await apply(release, app, {"roll_on_config": True}, set=["n=1"])
    assert await data(release, moment) == {"at": "false 4"}


@pytest.mark.usefixtures("tools")
async def test_a_kept_password_follows_an_edit_and_survives_a_deletion(release, app):
    await apply(release, write_chart(app, KEPT, config_map("salt", a="{{ uuidv4 }}")))
    edited = {"password": base64.b64encode(b"rotated").decode()}
    await release.outsider_patches(secret("kept"), {"data": edited})
    assert (await apply(release, app)).revision == 2
    await release.outsider_deletes(secret("kept"))
    assert (await apply(release, app)).revision == 2
    assert await data(release, secret("kept")) == edited


@pytest.mark.usefixtures("tools")
async def test_notes_hide_secret_values_and_history_names_the_chart(release, app):
    await release.outsider_applies(secret("outside", word="from-elsewhere"))
    notes = f"Use {{{{ .Values.password }}}} or {{{{ {OUTSIDE.replace('ConfigMap', 'Secret')} | b64dec }}}}."
    own = secret("own", password="{{ .Values.password }}")
    write_chart(app, own, version="1.10.0", values={"password": "open-sesame"}, files={"templates/NOTES.txt": notes})
    result = await apply(release, app)
    assert result.chart_notes == "Use (hidden) or (hidden)."
    assert "Use (hidden) or (hidden)." in json.dumps(list(summary_lines(result)))
    assert (await apply(release, app)).chart_notes == ""
    assert [revision.source for revision in await release.history()] == ["app-1.10.0"]


@pytest.mark.usefixtures("tools")
@pytest.mark.parametrize(
    "test",
    [
        '.Capabilities.APIVersions.Has "GROUP/v1/Widget"',
        '.Capabilities.APIVersions.Has "GROUP/v1"',
        'lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "widgets.GROUP"',
    ],
)
async def test_a_crd_that_a_chart_brings_only_if_it_is_absent_stays_and_is_upgraded(release, app, test):
    brought = to_yaml([annotated(crd(release.group), {"n": "n{{ .Values.n }}"})])
    write_chart(
        app, config_map("a"), f"{{{{- if not ({test.replace('GROUP', release.group)}) }}}}\n{brought}{{{{- end }}}}"
    )
    await apply(release, app, set=["n=1"])
    assert await is_no_change(release, app, set=["n=1"])
    await apply(release, app, set=["n=2"])
    assert (await release.live(crd(release.group)))["metadata"]["annotations"]["n"] == "n2"


@pytest.mark.usefixtures("tools")
async def test_a_crd_that_has_left_the_sources_does_not_come_back(release, app, tmp_path):
    write_chart(app, config_map("a", served=f'{{{{ .Capabilities.APIVersions.Has "{release.group}/v1" }}}}'))
    (tmp_path / "crd.yaml").write_text(to_yaml([crd(release.group)]))
    for sources in Sources([app, tmp_path / "crd.yaml"]), Sources([app]):
        succeeded(await moorage.aio.apply(release.name, sources, **release.options()))
    assert [each["kind"] for each in await moorage.aio.show(release.name, **release.options())] == ["ConfigMap"]


@pytest.mark.usefixtures("tools")
async def test_now_in_a_value_is_data(release, app):
    template = config_map("a", given="{{ .Values.given | b64enc }}", own="{{ .Values.own | b64enc }}")
    write_chart(app, template, values={"own": "{{ now }}"})
    await apply(release, app, values={"given": "{{ now }} 1"})
    assert not (await apply(release, app, values={"given": "{{ now }} 2"})).notes


async def test_a_budget_may_select_a_jobs_pod(release):
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "migrate"}}}
    await release.apply(hook(job("migrate"), "pre-install"), thing("policy/v1", "PodDisruptionBudget", "b", spec=spec))


@pytest.mark.usefixtures("tools")
def test_what_a_chart_leaves_for_apply_to_drop_is_only_a_warning(app):
    generated = crd("example.com") | {"status": {"storedVersions": []}}
    write_chart(app, files={"crds/widget.yaml": generated})
    assert [(each.rule, each.severity) for each in moorage.lint(app)] == [("status", "warning")]
    (own := app.parent / "own.yaml").write_text(to_yaml([generated]))
    assert [each.severity for each in moorage.lint(own)] == ["error"]
