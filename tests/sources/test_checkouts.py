"""Refs, redirects and submodules, for the command line and for a tenant alike."""

import base64
import json
import os
import random
import subprocess
from dataclasses import replace

import pytest

from moorage import InputError, load, read_project
from moorage.sources.fetch.checkout import submodule_url
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.git import Git
from moorage.sources.fetch.policy import Login, Policy
from moorage.sources.fetch.remote import Repository
from moorage.sources.pins.lock import lock
from moorage.sources.project.sources import GitSource
from tests.operator.server import Server
from tests.sources.inputs import chart, config, places, refusal

BASIC = f"Basic {base64.b64encode(b'ann:hunter2').decode()}"


def files(url, policy, ref=None):
    """The checkout's files, and why each missing submodule is missing."""
    fetched = (_kept := Fetcher(policy)).fetch(Repository(url, ref), None)
    found = {path: path.read_text() for path in fetched.folder.rglob("*.yaml")} | dict(fetched.unfetched)
    return {str(path.relative_to(fetched.folder)): str(content) for path, content in found.items()}


def test_a_ref_is_any_name_that_git_takes_for_a_branch(git, policy):
    first = git.commit("open/shop", {"a.yaml": "first"})
    for ref in (refs := ["fix/#12", "+plus", "tag", "größe", "a,b=(c)&$d'e"]):
        git.git("open/shop", "branch", ref)
    git.commit("open/shop", {"a.yaml": "second"})
    for ref in *refs, first[:8]:
        assert files(f"{git.url}/open/shop", policy, ref) == {"a.yaml": "first"}


def test_the_refs_that_are_refused_are_those_that_git_refuses(tmp_path):
    def is_taken(ref):
        try:
            return bool(Git("url", ref, Policy(), tmp_path))
        except InputError:
            return False

    rng, pieces = random.Random(24), [*"aaaaaa//..@{-+#~^:?*[\\ \t", ".lock"]
    for ref in {"".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(200)}:
        is_valid = subprocess.run(["git", "check-ref-format", f"refs/heads/{ref}"], check=False).returncode == 0
        assert is_taken(ref) == (is_valid and not ref.startswith("-")), ref


def test_a_redirect_is_followed_as_far_as_the_policy_allows(git, policy):
    for name in "open/shop.git", "shut/shop.git":
        git.commit(name, {"a.yaml": name})
    for name, target in {"shop": "open/shop.git", "out": "shut/shop.git", "loop": "open/loop"}.items():
        git.pages[f"/open/{name}/info/refs"] = f"/{target}/info/refs?service=git-upload-pack"
    assert files(f"{git.url}/open/shop", policy) == {"a.yaml": "open/shop.git"}
    with pytest.raises(InputError, match="redirects"):
        files(f"{git.url}/open/loop", policy)
    if not policy.as_user:
        with pytest.raises(InputError, match=r"/shut/shop\.git is not allowed"):
            files(f"{git.url}/open/out", policy)
        assert not [path for path in git.asked if path.startswith("/shut")]


def test_no_setting_or_attribute_leaves_files_out(git, policy):
    git.commit("open/shop", {"deploy/a.yaml": "a", ".gitattributes": "deploy export-ignore\n*.yaml export-ignore"})
    git.settings.write_text("[core]\nsparseCheckout = true\nsparseCheckoutCone = true")
    assert files(f"{git.url}/open/shop", policy) == {"deploy/a.yaml": "a"}


def test_submodules_come_at_their_commits_and_recursively(git, policy):
    deep = git.commit("open/team/deep", {"c.yaml": "pinned"})
    inner = git.commit("open/inner", {"b.yaml": "pinned"}, submodules={"a b": ("../team/deep", deep)})
    git.commit("open/inner", {"b.yaml": "later"})
    modules = {"lib/one": ("../inner", inner), "two": (f"{git.url}/open/team/deep", deep)}
    git.commit("open/shop", {"a.yaml": "own"}, submodules=modules)
    expected = dict.fromkeys(["lib/one/b.yaml", "lib/one/a b/c.yaml", "two/c.yaml"], "pinned")
    assert files(f"{git.url}/open/shop", policy) == {"a.yaml": "own"} | expected


@pytest.mark.parametrize("parent", ["https://example.com/a/b.git/", "git@example.com:a/b", "git@example.com:b", "/a/b"])
def test_a_relative_url_leads_where_it_does_for_git(git, parent):
    urls = {f"m{index}": url for index, url in enumerate(["../c.git", "./c", "./../c/d", "https://example.org/c"])}
    git.commit("shop", {"a": ""}, submodules={name: (url, "1" * 40) for name, url in urls.items()})
    git.git("shop", "remote", "add", "origin", parent)
    git.git("shop", "submodule", "init")
    for name, url in urls.items():
        assert submodule_url(parent, url) == git.git("shop", "config", f"submodule.{name}.url").decode().strip()


def test_a_missing_submodule_fails_only_what_reaches_into_it(git, tools):
    tree = {"plain/a.yaml": config("a"), "deploy/a.yaml": config("a"), "linking/a.yaml": config("a")} | chart("app")
    tree |= {"overlay/kustomization.yaml": "resources: [../deploy/db]"} | chart("linked")
    modules = {"deploy/db": ("../absent", "1" * 40), "app/charts/db": ("", "1" * 40)}
    links = {"linking/db": "../deploy/db", "linked/templates/more": "../../deploy"}
    git.commit("shop", tree, submodules=modules, links=links)
    url = f"{git.url}/shop"
    assert places(GitSource(url, path="plain")) == [("a", f"{url}//plain/a.yaml:1")]
    for path in "deploy", "deploy/db/a.yaml":
        assert f"{url} lacks its submodule deploy/db: cannot fetch {git.url}/absent" in refusal(
            GitSource(url, path=path)
        )
    assert refusal(GitSource(url, path="app")).endswith("app/charts/db: .gitmodules gives no URL for it")
    for path in "overlay", "linking", "linked":
        assert "lacks its submodule deploy/db: cannot fetch" in refusal(GitSource(url, path=path)), path


@pytest.mark.skipif("MOORAGE_SOAK_ROUNDS" not in os.environ, reason="`make soak` waits for the limit")
def test_a_silent_submodule_leaves_time_for_the_others(git):
    inner = git.commit("inner", {"b.yaml": "b"})
    git.commit("shop", {"a": ""}, submodules={"a1": ("../hang", inner), "a2": ("../inner", inner)})
    found = files(f"{git.url}/shop", Policy(as_user=False, fetch_seconds=40))
    assert (found["a1"].startswith("it did not arrive"), found["a2/b.yaml"]) == (True, "b")


def test_a_servers_submodule_is_no_local_folder_and_nothing_that_the_policy_refuses(git, policy):
    inner = git.commit("shut/inner", {"b.yaml": "b"})
    urls = {"path": f"{git.folder}/shut/inner", "file": f"file://{git.folder}/shut/inner", "shut": "../../shut/inner"}
    git.commit("open/shop", {"a": ""}, submodules={name: (url, inner) for name, url in urls.items()})
    found = files(f"{git.url}/open/shop", policy)
    if policy.as_user:
        assert found.keys() == {"path", "file", "shut/b.yaml"}
        assert files(f"{git.folder}/open/shop", policy).keys() == {f"{name}/b.yaml" for name in urls}
    else:
        assert found.keys() == urls.keys()
        assert "--allow-git" in found["shut"]
        assert not [path for path in git.asked if path.startswith("/shut")]


def test_a_tenants_login_serves_submodules_on_its_own_server_alone(git):
    inner = git.commit("inner", {"b.yaml": "b"})
    git.logins |= {"shop": BASIC, "inner": BASIC}
    with Server(git.folder) as other:  # it refuses a request that has a login
        git.commit("shop", {"a": ""}, submodules={"near": ("../inner", inner), "far": (f"{other.url}/inner", inner)})
        policy = Policy(as_user=False, login=Login(b"ann", b"hunter2"))
        assert files(f"{git.url}/shop", policy) == {"near/b.yaml": "b", "far/b.yaml": "b"}


@pytest.mark.parametrize("limit", [{"repository_bytes": 50_000}, {"repository_files": 3}])
def test_a_repository_and_its_submodules_share_the_limits(git, policy, limit):
    large = git.commit("open/large", {"a.yaml": "a" * 30_000, "b": "b" * 30_000, "c": "", "d": ""})
    with pytest.raises(InputError, match="than the limit"):
        files(f"{git.url}/open/large", replace(policy, **limit), large)
    half = git.commit("open/half", {"a.yaml": "a" * 30_000})
    git.commit("open/shop", {"a": "a" * 30_000}, submodules={"half": ("../half", half)})
    assert "than the limit" in files(f"{git.url}/open/shop", replace(policy, **limit))["half"]


def test_the_cache_holds_a_pinned_commits_submodules(git, tree, cache):
    inner = git.commit("inner", {"b.yaml": config("b")})
    git.commit("shop", {"a.yaml": config("a")}, submodules={"inner": ("../inner", inner)})
    tree({"moorage.yaml": json.dumps({"sources": [{"git": f"{git.url}/shop"}]})})
    lock()
    git.asked.clear()
    assert [each["metadata"]["name"] for each in load(read_project().releases[0].sources)] == ["a", "b"]
    assert git.asked == []


def test_gits_errors_hide_a_urls_query(git, policy):
    with pytest.raises(InputError, match="cannot fetch") as raised:
        files(f"{git.url}/open/absent?token=hunter2", policy)
    assert "hunter2" not in str(raised.value)
