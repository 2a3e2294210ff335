"""Where a Kustomization's files come from, and which of them Flux keeps."""

import subprocess
from pathlib import Path

import pytest

import moorage
from tests.builders import thing
from tests.repositories.flux.objects import (
    CHART,
    SYSTEM,
    as_text,
    below,
    errors,
    helm_release,
    kustomization,
    publish,
    read,
    ref,
    rendered,
    settings,
    source,
)
from tests.sources.inputs import archived


def app_from(kind, **spec):
    return {"cluster/a.yaml": [source(kind, "other", **spec), kustomization("app", sourceRef=ref(kind, "other"))]}


def named(*names):
    return {f"app/{name}.yaml": as_text(settings(name.replace("/", "-").strip("."))) for name in names}


def checkout(url):
    for words in ("init", "-q"), ("remote", "add", "origin", url):
        subprocess.run(["git", *words], check=True)


def test_this_repository_is_the_working_tree_at_the_roots_branch_and_is_fetched_at_any_other_ref(write, git):
    git.commit("shop", named("pushed"))
    git.git("shop", "tag", "v1.2.0")
    git.commit("shop", named("later"))
    git.git("shop", "tag", "v2.0.0")
    root = source("GitRepository", SYSTEM, url="ssh://git@127.0.0.1/shop.git", ref={"branch": "prod"})
    write(named("local", "untracked") | {"cluster/root.yaml": root, ".gitignore": "untracked.yaml"})
    checkout("git@127.0.0.1:shop")
    expected = [
        ({"branch": "prod"}, {"local"}),
        ({"branch": "main"}, {"pushed", "later"}),
        ({"tag": "v1.2.0"}, {"pushed"}),
        ({"semver": "<2", "branch": "prod"}, {"pushed"}),
    ]
    for wanted, names in expected:
        write(app_from("GitRepository", url=f"{git.url}/shop", ref=wanted))
        assert rendered("app").keys() == names, wanted


def test_a_mirror_redirects_a_source_and_nothing_else_reaches_a_folder(write):
    folder = write(below("fork", named("forked")))
    write(app_from("GitRepository", url="git@example.com:acme/shop.git"))
    assert rendered("app", mirrors={"https://example.com/acme/shop": "fork"}).keys() == {"forked"}
    write(app_from("GitRepository", url=f"file://{folder}/fork"))
    assert "is not on a server that moorage reads" in errors()["app"]


def test_flux_leaves_out_links_and_what_its_rules_ignore(write):
    write(named("a", "b/c", "b/d", ".github/ci") | {"cluster/a.yaml": kustomization("app")})
    Path("app/link.yaml").symlink_to("../cluster/a.yaml")
    assert rendered("app").keys() == {"a", "b-c", "b-d"}
    rules = "/*\n!/cluster\n!/app/\n/app/b\n!d.yaml"
    write({"cluster/root.yaml": source("GitRepository", SYSTEM, url="https://example.com/a", ignore=rules)})
    assert rendered("app").keys() == {"a", "b-d", "github-ci"}


def test_a_repository_includes_part_of_another(write, git):
    git.commit("library", {"base/b.yaml": as_text(settings("b")), "unused.yaml": "["})
    include = [{"repository": {"name": "library"}, "fromPath": "base", "toPath": "app/base"}]
    root = source("GitRepository", SYSTEM, url="https://example.com/a", include=include)
    library = source("GitRepository", "library", url=f"{git.url}/library", ref={"branch": "main"})
    write(named("a") | {"cluster/a.yaml": [root, library, kustomization("app")]})
    assert rendered("app").keys() == {"a", "b"}


def test_a_kustomization_may_have_remote_bases(write, git, web):
    git.commit("library.git", {"x/kustomization.yaml": "resources: [../y]", "y/b.yaml": as_text(settings("b"))})
    git.commit("library.git", {"y/kustomization.yaml": "resources: [b.yaml]"})
    web.pages["/c.yaml"] = as_text(settings("c")).encode()
    bases = [f"{git.url}/library.git//x?ref=main", f"{web.url}/c.yaml"]
    write({"cluster/a.yaml": kustomization("app", namePrefix="eu-"), "app/kustomization.yaml": {"resources": bases}})
    origins = {each.ref.name: str(each.origin) for each in moorage.render(read().select("app")).definitions}
    assert origins == {"eu-b": f"{git.url}/library.git//y/b.yaml:1", "eu-c": f"{web.url}/c.yaml:1"}


def test_an_oci_artifact_is_chosen_by_its_range_and_can_be_locked(write, web, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    for tag in "v1.0.0", "v1.1.0", "v1.2.0-rc.1", "latest":
        publish(web, "app", tag, archived(".", named(tag.replace(".", "-"))), "any")
    url = web.url.replace("http", "oci") + "/app"
    write(app_from("OCIRepository", url=url, insecure=True, ref={"semver": "1.x"}) | {"moorage.yaml": "flux: cluster"})
    assert cli("lock").code == 0
    publish(web, "app", "v1.3.0", archived(".", named("newer")), "any")
    assert rendered("app").keys() == {"newer"}
    assert rendered("app", moorage.read_project()).keys() == {"v1-1-0"}
    assert cli("lock --update").code == 0
    assert rendered("app", moorage.read_project()).keys() == {"newer"}


def test_a_layer_cannot_write_outside_its_folder(write, web):
    publish(web, "app", "latest", archived("..", named("a")), "any")
    write(app_from("OCIRepository", url=web.url.replace("http", "oci") + "/app", insecure=True))
    assert "holds the path '../app/a.yaml', which leads outside it" in errors()["app"]


def generator(*copies, **spec):
    steps = [{"from": f"@git/{source}", "to": f"@artifact/{to}", **dict(*more)} for source, to, *more in copies]
    spec = {
        "sources": [ref("GitRepository", SYSTEM, alias="git")],
        "artifacts": [{"name": "made", "copy": steps}],
    } | spec
    return thing("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "maker", namespace=SYSTEM, spec=spec)


@pytest.mark.parametrize(
    ("step", "path", "names"),
    [
        (("app/**", "x/"), "x/b", {"b-c", "b-d"}),
        (("app/", "x/"), "x/app/b", {"b-c", "b-d"}),
        (("app/*.yaml", "x/"), "x/app", {"a"}),
        (("app/b/c.yaml", "x/new.yaml"), "x", {"b-c"}),
        (("app/**", "", {"exclude": ["**/c.yaml", "a.*"]}), ".", {"b-d"}),
        (("*.tgz", "x", {"strategy": "Extract"}), "x/app", {"packed"}),
    ],
)
def test_an_artifact_generator_copies_as_cp_does(write, step, path, names):
    write(named("a", "b/c", "b/d") | {"packed.tgz": archived(".", named("packed"))})
    write({"cluster/a.yaml": [generator(step), kustomization("app", path, sourceRef=ref("ExternalArtifact", "made"))]})
    found = moorage.render(read().select("app")).definitions
    assert {each.ref.name for each in found} == names
    assert all(Path(each.origin.file.partition("//")[0]).is_file() for each in found)


def test_an_artifact_generator_merges_values_into_a_chart(write):
    maker = generator(("chart/**", "web/"), ("prod.yaml", "web/values.yaml", {"strategy": "Merge"}))
    release = helm_release(chartRef=ref("ExternalArtifact", "made"))
    write(below("chart", CHART) | {"prod.yaml": "b: prod", "cluster/a.yaml": [maker, release]})
    assert rendered("web")["web"]["data"]["values"] == '{"a":"chart","b":"prod"}'
    write({"cluster/a.yaml": [generator(pathPattern="@git/{app}"), release]})
    assert "moorage does not implement the field spec.pathPattern" in errors()["web"]


def test_the_root_is_the_kustomization_that_syncs_the_folder(write):
    root = kustomization(
        "all", "./cluster/", sourceRef=ref("GitRepository", "home"), postBuild={"substitute": {"A": "b"}}
    )
    write(
        {"cluster/a.yaml": [root, settings("a", x="${A}"), source("GitRepository", "home", url="https://a.invalid/b")]}
    )
    assert [each.name for each in read().releases] == ["all"]
    assert rendered("all")["a"]["data"] == {"x": "b"}


def test_a_root_source_that_nothing_defines_is_the_working_tree_whatever_its_name(write):
    write(named("a") | {"cluster/a.yaml": kustomization("app", sourceRef=ref("GitRepository", "home"))})
    assert rendered("app").keys() == {"a"}


@pytest.mark.parametrize("place", ["cluster/instance.yaml", "app/instance.yaml"])
def test_a_flux_instance_makes_the_root_and_patches_it(write, place):
    operation = '[{"op": "add", "path": "/spec/postBuild", "value": {"substitute": {"A": "b"}}}]'
    patches = [{"target": {"kind": kind}, "patch": operation} for kind in ("Kustomization", "Deployment")]
    sync = {"kind": "GitRepository", "url": "https://a.invalid/b", "ref": "refs/heads/main", "path": "cluster"}
    spec = {"sync": sync, "kustomize": {"patches": patches}}
    instance = thing("fluxcd.controlplane.io/v1", "FluxInstance", "flux", namespace=SYSTEM, spec=spec)
    write(named("a") | {"cluster/a.yaml": [kustomization("app"), settings("root", x="${A}")], place: instance})
    project = read()
    assert [(each.name, each.error) for each in project.releases] == [(SYSTEM, ""), ("app", "")]
    assert rendered(SYSTEM, project)["root"]["data"] == {"x": "b"}
