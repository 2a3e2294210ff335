"""Sources whose inputs are as they were are neither rendered nor parsed, and a change to any one input is noticed."""

import os
import shutil
from dataclasses import replace

import pytest

import moorage
from moorage import Action, ChartSource, Patch, Sources, to_yaml
from moorage.engine.commands import rendering
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import resolve
from moorage.sources.render.facts import Facts
from moorage.sources.render.fingerprint import fingerprint
from moorage.sources.render.helm.renderer import asked_about
from moorage.sources.render.traced import render
from tests.builders import config_map, crd
from tests.releases import succeeded
from tests.sandbox.waiting import eventually

CHART = "apiVersion: v2\nname: app\nversion: 1.0.0\n"
TEMPLATE = """apiVersion: v1
kind: ConfigMap
metadata: {name: app}
data:
  found: {{ (lookup "v1" "ConfigMap" .Release.Namespace "theirs").data | toJson | quote }}
  served: {{ .Capabilities.APIVersions.Has "GROUP/v1" | quote }}
"""
FILES = {
    "app/Chart.yaml": CHART,
    "app/templates/a.yaml": TEMPLATE,
    "plain/a.yaml": to_yaml([config_map("a")]),
    "values.yaml": "a: 1",
    "script.sh": "true",
    "patch.yaml": "data: {a: b}",
}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def sources_in(root):
    patch = Patch(root / "patch.yaml", {"name": "a"})
    chart = ChartSource(root / "app", values=[root / "values.yaml"], set_file=[f"s={root / 'script.sh'}"])
    return Sources([chart, root / "plain"], patches=[patch])


def digest(sources):
    return fingerprint(resolve(sources, Fetcher()))


@pytest.fixture
def readings(monkeypatch):
    """Grows whenever sources are read in earnest."""
    found = []
    monkeypatch.setattr(rendering, "render", lambda *arguments: found.append(1) or render(*arguments))
    return found


def test_every_input_is_in_the_fingerprint(tmp_path, tools, monkeypatch):
    write(tmp_path, FILES)
    sources, seen = sources_in(tmp_path), []

    def is_new(given=sources):
        seen.append(digest(given))
        return seen[-1] and seen[-1] not in seen[:-1]

    assert is_new() and not is_new()
    for name in [*FILES, "app/files/new.txt", "app/.helmignore", "app/.git/HEAD", "plain/new.yaml"]:
        write(tmp_path, {name: FILES.get(name, "") + "\n# changed\n"})
        assert is_new(), name
    flags = {"set": ["a=1"], "set_string": ["a=1"], "set_json": ["a=1"], "values": [{"a": 1}], "skip_crds": True}
    others = {
        "images": {"a": ":1"},
        "patches": [Patch({"data": {"a": "c"}}, {"name": "a"})],
        "paths": sources.paths[::-1],
    }
    for name, value in (flags | others).items():
        assert is_new(replace(sources, **{name: value})), name
    write(tmp_path, {"bin/helm": f'#!/bin/sh\n[ "$1" = version ] && echo v9 || exec {shutil.which("helm")} "$@"\n'})
    (tmp_path / "bin/helm").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    assert is_new()


def test_a_dependency_outside_the_folder_counts(tmp_path, tools):
    dependency = "dependencies: [{name: lib, version: 1.0.0, repository: 'file://../lib'}]\n"
    write(tmp_path, {"app/Chart.yaml": CHART + dependency, "lib/Chart.yaml": CHART.replace("app", "lib")})
    before = digest(Sources([tmp_path / "app"]))
    write(tmp_path, {"lib/values.yaml": "a: 1"})
    assert digest(Sources([tmp_path / "app"])) not in ("", before)


def test_what_may_read_any_file_has_no_fingerprint(tmp_path):
    write(tmp_path, {"kustomization.yaml": ""})
    assert digest(Sources([tmp_path])) == ""


def test_a_snapshot_renders_the_same_whatever_becomes_of_its_files(tmp_path, tools):
    write(tmp_path / "source", FILES)
    expected, snapshot = moorage.load(sources := sources_in(tmp_path / "source")), resolve(sources, Fetcher())
    shutil.rmtree(tmp_path / "source")
    assert render(snapshot, Facts()) == expected


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("{{ .Capabilities.KubeVersion.Minor }} allowedCapabilities: []", ()),
        (
            '{{ $.Capabilities.APIVersions.Has "a/v1" }} {{ .Capabilities.APIVersions.Has "b/v1/B" }}',
            ("a/v1", "b/v1/B"),
        ),
        ("{{ .Capabilities.APIVersions.Has .Values.api }}", ("*",)),
        ("{{ $c := .Capabilities }}", ("*",)),
        ('{{ index . "Capabilities" }}', ("*",)),
    ],
)
def test_which_api_versions_a_chart_can_notice(text, asked):
    assert asked_about([text.encode()]) == asked


async def test_a_revision_is_reused_until_the_cluster_would_tell_the_chart_otherwise(
    release, tmp_path, tools, readings
):
    write(tmp_path, FILES | {"app/templates/a.yaml": TEMPLATE.replace("GROUP", release.group)})

    async def apply(**options):
        readings.clear()
        result = succeeded(await moorage.aio.apply("shop", sources_in(tmp_path), **release.options(**options)))
        return bool(readings), {
            each.ref.name: each.origin for each in result.objects if each.action is not Action.UNCHANGED
        }

    _, created = await apply()
    await release.outsider_applies(crd(f"other.{release.group}"))
    assert await apply() == (False, {})
    await release.outsider_patches(config_map("a"), {"data": {"a": "drifted"}})
    assert await apply() == (False, {"a": created["a"]})
    for change in config_map("theirs", k="1"), config_map("theirs", k="2"):
        await release.outsider_applies(change)
        assert await apply() == (True, {"app": created["app"]})
        assert await apply() == (False, {})
    succeeded(await release.sibling("kinds").apply(crd(release.group)))
    await eventually(lambda: is_served(release))
    assert await apply() == (True, {"app": created["app"]})
    assert await apply(config={"a": {"k": "v"}}) == (True, {"a": created["a"]})


async def test_returning_to_earlier_objects_stores_what_they_were_made_from_this_time(release, tmp_path, readings):
    for comment, value in ("first", "1"), ("second", "2"), ("third", "1"):
        write(tmp_path, {"a.yaml": f"# {comment}\n{to_yaml([config_map('a', k=value)])}"})
        succeeded(await moorage.aio.apply("shop", Sources([tmp_path]), **release.options()))
    readings.clear()
    assert not succeeded(await moorage.aio.apply("shop", Sources([tmp_path]), **release.options())).changed
    assert not readings


async def is_served(release):
    return (await release.client.discover()).find(release.group, "Widget")
