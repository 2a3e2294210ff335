"""A repository as a project: its releases' names and limits, the commands, and moorage.yaml."""

from pathlib import Path

import pytest

import moorage
from moorage.sources.repositories import expand
from tests.builders import thing
from tests.repositories.flux.objects import (
    CHART,
    SYSTEM,
    as_text,
    below,
    errors,
    helm_release,
    kustomization,
    read,
    ref,
    settings,
)

ROOT_SOURCE = {"sourceRef": ref("GitRepository", SYSTEM, namespace=SYSTEM)}


def test_only_names_that_collide_get_a_kind_or_a_namespace(write):
    apps = [kustomization("web", "none", namespace=each, **ROOT_SOURCE) for each in (SYSTEM, "b")]
    write(below("chart", CHART) | {"none/notes.txt": "", "cluster/a.yaml": [*apps, helm_release()]})
    assert [(each.name, each.release_name) for each in read().releases] == [
        (SYSTEM, SYSTEM),
        ("Kustomization/flux-system/web", "web.kustomization.flux-system"),
        ("Kustomization/b/web", "web"),
        ("HelmRelease/web", "web"),
    ]


def test_children_are_found_in_a_charts_output(write):
    write(below("chart", CHART) | {"chart/templates/app.yaml": kustomization("app"), "app/a.yaml": settings("a")})
    write({"cluster/a.yaml": helm_release()})
    assert [(each.name, each.parent) for each in read().releases] == [(SYSTEM, ""), ("web", SYSTEM), ("app", "web")]


def test_a_cycle_of_parents_or_of_dependencies_is_an_error_with_its_place(write):
    waiting = [kustomization(a, "none", dependsOn=[{"name": b}]) for a, b in ("xy", "yx")]
    write({"cluster/a.yaml": [kustomization("a"), *waiting], "none/notes.txt": ""})
    write({"a/b.yaml": kustomization("b"), "b/a.yaml": kustomization("a")})
    found = errors()
    assert found["a#2"] == "b/a.yaml:1: Kustomization flux-system/a: its parents form a cycle: a → b → a"
    assert all("its dependencies form a cycle" in found[name] for name in "xy")


def test_parents_that_never_end_stop_at_the_limit(write, monkeypatch):
    monkeypatch.setattr(expand, "MAX_DEPTH", 3)
    again = kustomization("x${N}", "again", postBuild={"substitute": {"N": "x${N}"}})
    write({"cluster/a.yaml": kustomization("again", postBuild={"substitute": {"N": "x"}}), "again/a.yaml": again})
    [error] = errors().values()
    assert error == "again/a.yaml:1: Kustomization flux-system/xxxx: it has more than the limit of 3 parents above it"


@pytest.mark.parametrize("command", ["render", "graph", "lint"])
def test_a_command_shows_the_readable_parts_and_names_the_others(write, cli, command):
    generator = thing("fluxcd.controlplane.io/v1", "ResourceSet", "many", namespace=SYSTEM)
    write({"cluster/a.yaml": [kustomization(each) for each in ("good", "typo", "invalid")] + [generator]})
    write({"good/a.yaml": settings("shown", a="b") | {"status": {}}, "invalid/a.yaml": settings("Not_A_Name")})
    ran = cli(f"{command} --flux cluster")
    assert (ran.code, "shown" in ran.out) == (1, True)
    for cause in "its source has no folder typo", "does not implement ResourceSets", "Not_A_Name":
        assert cause in (ran.out if command == "lint" else ran.err)
    assert cli("render good --flux cluster").code == 0


def test_the_library_refuses_to_render_around_a_part_unless_asked(write):
    write({"cluster/a.yaml": kustomization("typo")})
    with pytest.raises(moorage.InputError, match="its source has no folder typo"):
        moorage.render(read())
    assert len(moorage.render(read().readable())) == 1


def test_a_mistyped_folder_is_refused(write, cli):
    write({"cluster/a.yaml": settings("a")})
    ran = cli("render --flux clusters")
    assert (ran.code, "clusters: no such folder; did you mean cluster?" in ran.err) == (2, True)


def test_a_project_file_names_a_repository_beside_its_own_releases(write):
    own = {"name": "own", "sources": ["own.yaml"], "needs": ["app"]}
    environments = {"test": {}, "prod": {"flux": "live"}}
    file = {"flux": "clusters/${env}", "releases": [own], "defaults": {"wait": False}, "environments": environments}
    write({"moorage.yaml": file, "own.yaml": settings("own"), "app/a.yaml": settings("a")})
    write({"clusters/test/a.yaml": kustomization("app"), "live/a.yaml": [kustomization("app"), kustomization("own")]})
    releases = moorage.read_project(env="test").releases
    assert [(each.name, each.needs, each.options["wait"]) for each in releases] == [
        ("own", ("app",), False),
        (SYSTEM, (), False),
        ("app", (), False),
    ]
    with pytest.raises(moorage.InputError, match=r"release own is at live/a\.yaml:\d+ and at moorage\.yaml"):
        moorage.read_project(env="prod")


def application(name, path):
    return thing("argoproj.io/v1alpha1", "Application", name, spec={"source": {"path": path}})


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"k8s/a.yaml": kustomization("app"), "app/b.yaml": kustomization("b")}, {"flux": "k8s"}),
        (
            {f"clusters/{each}/flux-system/sync.yaml": kustomization(SYSTEM, f"./clusters/{each}") for each in "ab"},
            {"environments": {"a": {"flux": "clusters/a"}, "b": {"flux": "clusters/b"}}},
        ),
        ({"root.yaml": application("root", "apps"), "apps/a.yaml": application("a", "a")}, {"argocd": "root.yaml"}),
        ({f"apps/{each}.yaml": application(each, each) for each in "ab"}, {"argocd": "apps"}),
    ],
)
def test_init_recognises_a_repository(write, files, expected):
    write(files)
    assert moorage.init().read_text().endswith(f"\n\n{as_text(expected)}")


def test_the_example_needs_no_network(tools, cli, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[3])
    assert cli("lint --flux examples/flux/clusters/prod").code == 0
    ran = cli("render --flux examples/flux/clusters/prod")
    assert (ran.code, ran.err) == (0, "")
    assert "https://shop.example.com" in ran.out
