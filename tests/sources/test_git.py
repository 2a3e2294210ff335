"""Git sources, from a server on loopback."""

import base64
import gc
import json
import tempfile

from moorage import Sources, fix
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.project.sources import GitSource
from tests.sources.inputs import chart, config, data, manifest, part, places, read, refusal, versions


def test_a_ref_is_a_branch_a_tag_or_a_commit(git):
    first = git.commit("shop", {"a.yaml": config("a", "at: first")})
    git.git("shop", "tag", "--message=release", "v1")
    git.git("shop", "branch", "old")
    git.commit("shop", {"a.yaml": config("a", "at: second")})
    for ref in "v1", "old", first, first[:8]:
        assert data(GitSource(f"{git.url}/shop", ref=ref)) == {"at": "first"}
    assert data(GitSource(f"{git.url}/shop")) == data(GitSource(str(git.folder / "shop"))) == {"at": "second"}


def test_a_path_is_read_as_if_it_were_local_and_named_by_its_repository(git, tree, tools):
    files = {"plain/a.yaml": config("a"), "prod/kustomization.yaml": "{resources: [../base], namePrefix: p-}"}
    files |= {"base/kustomization.yaml": "resources: [b.yaml]", "base/b.yaml": config("b")}
    git.commit("shop", files | chart("app", "a: {{ .Values.a }}"), links={"unrelated": "/absent"})
    url = f"{git.url}/shop"
    assert places(*(GitSource(url, path=path) for path in ("plain/", "plain/a.yaml", "prod"))) == [
        ("a", f"{url}//plain/a.yaml:1"),
        ("p-b", f"{url}//prod/kustomization.yaml"),
    ]
    tree({"mine.yaml": "a: mine"})
    assert data(GitSource(url, path="app", values=["mine.yaml"])) == {"a": "mine"}
    assert manifest(GitSource(url, path="plain", values=["mine.yaml"])).warnings == (
        f"the values of {url}//plain have no effect: it holds no Helm chart",
    )


def test_a_charts_dependencies_come_from_the_same_commit_or_a_repository(git, web, publish):
    publish("1.0.0")
    needs = {"name": "db", "version": "1.x", "repository": web.url}, {"name": "lib", "repository": "file://../lib"}
    git.commit("shop", part("app", "3.0.0", *needs) | part("lib", "2.0.0"))
    assert versions(GitSource(f"{git.url}/shop", path="app")) == {"app": "3.0.0", "db": "1.0.0", "lib": "2.0.0"}


def test_errors_name_the_repository_without_its_credentials(git, tools):
    git.commit("shop", {"deploy/a.yaml": "a: [", "empty/README": ""} | chart("app", "a: {{ fail `no` }}"))
    url = f"{git.url}/shop"
    private = url.replace("//", "//me:hunter2@")
    for source, expected in [
        (GitSource(private, path="deploy"), f"{url}//deploy/a.yaml:2: broken YAML"),
        (GitSource(private, path="deplo"), f"{url}//deplo: no such file or folder; did you mean deploy?"),
        (GitSource(private, path="app"), f"{url}//app: helm failed"),
        (GitSource(private, ref="absent"), f"cannot fetch {url} at absent"),
        (GitSource(private, ref="0123456"), f"cannot fetch {url} at 0123456: the repository has no such commit"),
        (GitSource(private, ref="--all"), "'--all' is not a branch"),
        (GitSource(f"{private}-absent"), f"cannot fetch {url}-absent at HEAD"),
    ]:
        assert (message := refusal(source)).startswith(expected)
        assert "hunter2" not in message + repr(source)
        assert "moorage-" not in message
    assert manifest(GitSource(private, path="empty")).empty_sources == (f"{url}//empty",)


def test_nothing_leads_out_of_the_checkout(git, tree, tools):
    outside = tree({"a.yaml": config("a"), "kustomization.yaml": "resources: [a.yaml]"} | part("db"))
    files = chart("linked") | part("needy", "1.0.0", {"name": "db", "repository": f"file://{'../' * 20}{outside}/db"})
    files |= {"based/kustomization.yaml": json.dumps({"resources": [f"{'../' * 20}{outside}"]}), "plain/README": ""}
    files |= {"tanka/main.jsonnet": f"importstr '{outside}/a.yaml'"} | chart("twice") | {"shared/README": ""}
    links = dict.fromkeys(["plain/a.yaml", "linked/templates/a.yaml", "shared/a.yaml"], outside / "a.yaml")
    git.commit("shop", files, links=links | {"folder": outside, "twice/files": "../shared"})
    for path in "../repository", "plain", "folder", "linked", "twice", "needy", "based", "tanka":
        assert "side the source" in refusal(GitSource(f"{git.url}/shop", path=path)), path
    assert "inside the source" in refusal(GitSource(f"{git.url}/shop", path="tanka"), time_limit=60)


def test_a_confined_source_fetches_no_repository(git, tmp_path):
    assert "from its own files alone" in refusal(GitSource(f"{git.url}/shop"), root=tmp_path)
    assert git.asked == []


def test_the_users_settings_reach_the_fetch_but_not_the_files(git, tmp_path, monkeypatch):
    git.commit("shop", chart("unused") | {"a.yaml": config("a", "a: b"), ".gitattributes": "*.yaml filter=loud"})
    git.logins["shop"] = f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    assert "wants other credentials" in refusal(GitSource(f"{git.url}/shop"))
    git.settings.write_text(f"""
    [credential]
    helper = "!f() {{ echo username=me; echo password=hunter2; }}; f"
    [url "{git.url}/"]
    insteadOf = work:
    [filter "loud"]
    smudge = tr b B
    """)
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "index"))  # as in a hook
    assert data(GitSource("work:shop", path="a.yaml")) == {"a": "b"}
    assert not (tmp_path / "index").exists()


def test_the_users_ssh_command_is_used(git, tree, monkeypatch):
    git.commit("shop", {"a.yaml": config("a")})
    (ssh := tree({"ssh": '#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n'}) / "ssh").chmod(0o755)
    monkeypatch.setenv("GIT_SSH_COMMAND", str(ssh))
    url = f"git@127.0.0.1:{git.folder}/shop"
    assert places(GitSource(url)) == [("a", f"{url}//a.yaml:1")]


def test_a_fetcher_keeps_one_checkout_for_as_long_as_it_lives(git, tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    git.commit("shop", {"a.yaml": config("a", "at: first")})
    sources, fetcher = Sources(GitSource(f"{git.url}/shop")), Fetcher()
    first = read(sources, fetcher)
    git.commit("shop", {"a.yaml": config("a", "at: second")})
    assert read(sources, fetcher) == first
    gc.collect()  # what earlier tests left may warn too
    recwarn.clear()
    del fetcher
    gc.collect()
    assert list(tmp_path.iterdir()) == []
    assert not recwarn.list


def test_lint_offers_no_fix_for_a_file_in_git(git):
    git.commit("shop", {"a.yaml": config("a") + "status: {a: b}\n"})
    assert [(each.severity, each.fixable) for each in fix(Sources(GitSource(f"{git.url}/shop")))] == [
        ("warning", False)
    ]
