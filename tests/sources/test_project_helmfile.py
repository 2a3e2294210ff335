import json
from pathlib import Path

import pytest

from moorage import InputError, read_project
from moorage.sources.helmfile.project import import_helmfile
from moorage.sources.project.sources import ChartSource, GitSource

FILES = {"app/Chart.yaml": "", "raw/a.yaml": "", "v/1.yaml": "", "v/2.yaml": "", "s.yaml": "", "t.yaml.gotmpl": ""}


def built(*releases, source="/elsewhere/helmfile.yaml", **top):
    """A document as `helmfile build` prints it."""
    releases = [{"name": "a", "chart": "./app"} | each for each in releases]
    return f"---\n#  Source: {source}\n\n{json.dumps({'filepath': 'helmfile.yaml', 'releases': releases, **top})}\n"


@pytest.fixture
def imported(tree):
    def imported(text, env=None):
        tree(FILES | {"built.yaml": text})
        result = import_helmfile("built.yaml")
        tree({"moorage.yaml": result.text})
        return read_project(env=env).releases, "\n".join(result.notes)

    return imported


def test_charts_come_from_where_they_did(imported):
    repositories = [
        {"name": "web", "url": "https://me:hunter2@charts.example.com/", "password": "hunter2", "caFile": "ca.pem"},
        {"name": "reg", "url": "registry.example.com/charts", "oci": True, "plainHttp": True},
    ]
    charts = ["web/app", "reg/app", "git::https://example.com/a.git@charts/app?ref=v2", "app", "./raw", "other/app"]
    given = [{"name": f"r{index}", "chart": chart, "version": "1.10"} for index, chart in enumerate(charts)]
    releases, notes = imported(built(*given, repositories=repositories))
    assert [each.sources.paths[0] for each in releases] == [
        ChartSource("app", repo="https://charts.example.com", version="1.10", ca_file=Path("ca.pem")),
        ChartSource("oci://registry.example.com/charts/app", version="1.10", plain_http=True),
        GitSource("https://example.com/a.git", ref="v2", path="charts/app"),
        ChartSource(Path("app")),
        Path("raw"),
        ChartSource("other/app", version="1.10"),
    ]
    assert "repository web: password is left out; log in with" in notes
    assert "release r5: no repository of the helmfile has the chart other/app" in notes
    assert "hunter2" not in notes + Path("moorage.yaml").read_text()


def test_values_keep_their_order_and_meaning(imported):
    inline = {"sh": "${HOME} $${x}", "n": "1e3", "y": "no", "gone": None, "text": "a\n\n b\n\n", "script": "a\nb\n"}
    assignments = [{"name": "a.b", "value": "1,2"}, {"name": "c", "values": ["d", "3"]}, {"name": "f", "file": "f.txt"}]
    given = {"values": ["v/*.yaml", "absent.yaml", inline], "secrets": ["s.yaml"], "missingFileHandler": "Warn"}
    (release,), _ = imported(built(given | {"set": assignments, "setString": [{"name": "s", "value": "4"}]}))
    sources = release.sources
    assert sources.values == (Path("v/1.yaml"), Path("v/2.yaml"), inline, Path("s.yaml"))
    assert (sources.set, sources.set_file, sources.set_string) == ((r"a.b=1\,2", "c={d,3}"), ("f=f.txt",), ("s=4",))


def test_options_are_helmfile_s_own_unless_set(imported):
    (plain,), notes = imported(built({}))
    assert (plain.options, notes) == ({"create_namespace": True, "wait": False}, "")
    other = {"name": "b", "atomic": False, "timeout": 20, "createNamespace": False}
    (a, b), _ = imported(
        built({}, other, helmDefaults={"atomic": True, "wait": False, "timeout": 300, "historyMax": 0})
    )
    assert a.options == {"create_namespace": True, "timeout": 300, "on_failure": "rollback", "keep_revisions": 100}
    assert b.options == a.options | {"create_namespace": False, "timeout": 20, "on_failure": "continue", "wait": False}


def test_conditions_and_needs(imported):
    given = [
        {"needs": ["data/db", "b", "absent"], "condition": "a.enabled"},
        {"name": "b", "condition": "b.enabled"},
        {"name": "c", "installed": False},
        {"name": "db", "namespace": "data"},
    ]
    releases, notes = imported(built(*given, renderedvalues={"a": {"enabled": True}, "b": {"enabled": False}}))
    assert ([each.enabled for each in releases], releases[0].needs) == ([True, False, False, True], ("db",))
    assert "release a: needs absent is left out" in notes


def test_patches(imported, tree):
    merge = {"kind": "Service", "metadata": {"name": "a"}}
    operations = {"target": {"kind": "Service"}, "patch": [{"op": "remove", "path": "/spec"}]}
    tree({"p.yaml": json.dumps(operations)})
    (release,), _ = imported(built({"strategicMergePatches": [merge, "s.yaml"], "jsonPatches": [operations, "p.yaml"]}))
    found = [{"target": each.target, "patch": each.patch} for each in release.sources.patches]
    assert found == [{"target": {}, "patch": merge}, {"target": {}, "patch": Path("s.yaml")}, operations, operations]


@pytest.mark.parametrize("is_here", [True, False])
def test_paths_start_at_each_helmfile_and_a_second_name_is_set_aside(imported, tmp_path, is_here):
    root = tmp_path if is_here else Path("/elsewhere")
    inner = built({"chart": "../app", "namespace": "one"}, source=root / "sub/helmfile.yaml")
    releases, notes = imported(inner + built({"namespace": "two"}, source=root / "helmfile.yaml"))
    assert [(each.name, each.enabled) for each in releases] == [("a", True), ("a-two", False)]
    assert {each.sources.paths for each in releases} == {(ChartSource(Path("app")),)}
    assert "release a-two: renamed and disabled" in notes


def test_each_context_becomes_an_environment(imported):
    given = [{"namespace": "one"}, {"namespace": "two", "kubeContext": "us", "needs": ["eu/x/b"]}, {"name": "b"}]
    text = built(*given, helmDefaults={"kubeContext": "eu"})
    for env, expected in ("eu", [("a", "one"), ("b", None)]), ("us", [("a", "two")]):
        releases, notes = imported(text, env)
        assert [(each.name, each.namespace) for each in releases if each.enabled and each.context == env] == expected
    assert "needs eu/x/b is left out: it is on another cluster" in notes


def test_what_is_not_carried_over_is_listed_without_its_values(imported):
    values = {"db": {"password": "copied-1", "existingSecret": "a"}, "env": [{"name": "TOKEN", "value": "copied-2"}]}
    given = {
        "values": ["t.yaml.gotmpl", values, {"a": "ref+vault://hunter2"}],
        "secrets": [{"a": "hunter2"}],
        "hooks": [{"command": "hunter2"}],
        "labels": {"name": "a", "tier": "web"},
    }
    environments = {"prod": {"kubeContext": "live"}}
    _, notes = imported(built(given, helmDefaults={"args": ["hunter2"], "force": False}, environments=environments))
    expected = [
        "helmDefaults: args is left out",
        "environments (prod): only the one that was built",
        "environment prod: kubeContext is left out",
        "release a: values: the template t.yaml.gotmpl is left out",
        "release a: values[1].db.password looks secret, and is copied in the clear",
        "release a: values[1].env[0].value looks secret",
        "release a: values[2].a is a ref+ value, and is left out",
        "release a: secrets[0] is decrypted, and so left out",
        "release a: labels (tier) are left out",
        "release a: hooks is left out",
    ]
    assert [note[: len(start)] for note, start in zip(notes.splitlines(), expected, strict=True)] == expected
    assert "copied-" not in notes
    assert "hunter2" not in notes + Path("moorage.yaml").read_text()


def test_a_note_that_many_releases_share_is_said_once(imported):
    _, notes = imported(built({"force": True}, {"name": "b", "force": True}))
    assert notes == "releases a, b: force is left out; see allowReplace"


@pytest.mark.parametrize(
    "text", ["", "- a", "releases: [{name: '{{ .a }}', chart: a}]", "a: {{ b }}", "bases: [a]", built({"needs": "a"})]
)
def test_anything_else_is_refused(imported, text):
    with pytest.raises(InputError, match=r"^built\.yaml.*give what `helmfile build` prints"):
        imported(text)
