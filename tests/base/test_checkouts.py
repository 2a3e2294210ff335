"""What `diff --base` takes from git, and what it leaves alone."""

import shutil
from pathlib import Path

import pytest

import moorage
from tests.base.conftest import Checkout, changed, errors, project
from tests.builders import config_map
from tests.sources.inputs import chart

ONE = {"moorage.yaml": project(web="web"), "web/a.yaml": config_map("a", v="1")}


def test_only_the_branchs_own_changes_count_committed_or_not(repo):
    repo.commit(ONE | {"web/gone.yaml": config_map("gone")})
    repo.git("branch", "change")
    repo.commit({"web/later.yaml": config_map("later")})
    repo.git("checkout", "-q", "change")
    repo.commit({"web/a.yaml": config_map("a", v="2")})
    repo.write({"web/untracked.yaml": config_map("untracked"), "web/gone.yaml": None})
    assert changed(moorage.diff_base("main")) == {"web: update a", "web: create untracked", "web: delete gone"}


def test_the_checkout_is_untouched_and_nothing_of_git_runs(repo, tmp_path, monkeypatch):
    repo.commit(ONE | {".gitattributes": "* filter=own\n"})
    repo.write({"web/a.yaml": config_map("a", v="2")})
    (program := tmp_path / "program").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    program.chmod(0o755)
    for hook in "post-checkout", "post-index-change", "reference-transaction":
        shutil.copy(program, repo.top / ".git/hooks" / hook)
    for key in "filter.own.smudge", "filter.own.clean", "core.fsmonitor":
        repo.git("config", key, program)
    repo.git("config", "filter.own.required", "true")
    repo.git("config", "core.splitIndex", "true")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")  # as in a hook

    def state():
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path().rglob("*")}

    before = state()
    assert changed(moorage.diff_base("main")) == {"web: update a"}
    assert state() == before
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "path", [".git/config", "ignored.txt", "link", "../outside.txt", "{outside}", "moved/outside.txt"]
)
def test_a_pull_request_reads_nothing_but_its_own_files(repo, tools, tmp_path, path):
    (outside := tmp_path / "outside.txt").write_text("private-text")
    files = chart("app", "v: {{ .Values.v | quote }}") | {".gitignore": "ignored.txt", "moved/outside.txt": ""}
    repo.commit(ONE | files | {"moorage.yaml": project(web="web", app="app")})
    repo.git("config", "http.extraHeader", "private-text")
    shutil.rmtree("moved")
    Path("moved").symlink_to(tmp_path)
    Path("link").symlink_to(outside)
    app = {"sources": ["app"], "setFile": [f"v={path.format(outside=outside)}"]}
    repo.write({"ignored.txt": "private-text", "moorage.yaml": project(web="web", app=app)})
    result = moorage.diff_base("main")
    assert list(errors(result)) == ["app"]
    assert "private-text" not in repr([(each.error, each.objects) for each in result.releases])
    assert "moorage-" not in errors(result)["app"].replace(str(tmp_path), "")


def test_a_repository_on_this_machine_is_not_fetched(repo, tmp_path):
    Checkout(tmp_path / "other").commit({"a.yaml": config_map("private")})
    repo.commit(ONE)
    repo.write({"moorage.yaml": project(web="web", other={"sources": [{"git": str(tmp_path / "other")}]})})
    assert "is not on a server" in errors(moorage.diff_base("main"))["other"]


def test_a_shallow_clone_is_told_a_command_that_works(repo, tmp_path, monkeypatch):
    repo.commit(ONE)
    repo.git("checkout", "-qb", "change")
    repo.commit({"web/a.yaml": config_map("a", v="2")})
    for name, flags in ("one-branch", []), ("all-branches", ["--no-single-branch"]):
        repo.git("clone", "-q", "--depth=1", *flags, f"file://{tmp_path}/checkout", tmp_path / name)
        monkeypatch.chdir(tmp_path / name)
        with pytest.raises(moorage.InputError, match="fetch it with `git fetch --unshallow") as refusal:
            moorage.diff_base("main")
        repo.git("-C", tmp_path / name, *str(refusal.value).split("`")[1].split()[1:], "-q")
        assert changed(moorage.diff_base("main")) == {"web: update a"}


def test_a_submodule_is_read_at_each_sides_commit(repo, tmp_path):
    library = Checkout(tmp_path / "library")
    old = library.commit({"a.yaml": config_map("a", v="1")})
    repo.git("submodule", "add", "-q", library.top, "web")
    repo.commit({"moorage.yaml": project(web="web", other="other.yaml"), "other.yaml": config_map("other")})
    library.commit({"a.yaml": config_map("a", v="2")})
    repo.git("-C", "web", "pull", "-q")
    assert changed(moorage.diff_base("main")) == {"web: update a"}

    shutil.rmtree("web")
    repo.git("clone", "-q", "--depth=1", f"file://{library.top}", "web")
    assert f"git -C web fetch origin {old}" in errors(moorage.diff_base("main"))["web"]

    shutil.rmtree("web")
    Path("web").mkdir()
    result = moorage.diff_base("main")
    assert list(errors(result)) == ["web"]
    assert "git submodule update" in errors(result)["web"]


def test_a_sparse_checkout_and_other_line_endings_are_no_change(repo, tools):
    files = chart("app", 'v: {{ .Files.Get "a.txt" | quote }}') | {"app/a.txt": "one\ntwo\n"}
    repo.commit(ONE | files | {"moorage.yaml": project(web="web", app="app")})
    repo.git("config", "core.autocrlf", "true")
    Path("app/a.txt").unlink()
    repo.git("checkout", "-q", ".")
    repo.git("sparse-checkout", "set", "app")
    assert b"\r\n" in Path("app/a.txt").read_bytes()
    assert not Path("web").exists()
    result = moorage.diff_base("main")
    assert (result.ok, result.changed) == (True, False)


def test_a_mistaken_ref_or_place_is_refused(repo, tmp_path, cli, monkeypatch):
    repo.commit(ONE | {".gitignore": "local.yaml", "local.yaml": ""})
    for words, message in {
        "--base mian": "no branch, tag or commit 'mian'",
        "--base=--all": "no branch, tag or commit '--all'",
        "--base=": "--base is empty",
        "--base main wbe": "no release wbe",
        "--base main -e prod": "no environment prod",
        "--base main --flux nowhere": "neither side has nowhere",
        "--base main x -f -": "standard input",
        f"--base main web --values {tmp_path}/v.yaml": "outside the checkout",
        "--base main x -f local.yaml": "only what git would commit",
        "--base main --adopt": "--adopt would have no effect",
        "--base main --out plan": "takes no --out",
        "--kube-version 1.34": "are for --base",
    }.items():
        ran = cli(f"diff {words}")
        assert (ran.code, message in " ".join(ran.err.split())) == (2, True), (words, ran.err)
    monkeypatch.chdir(tmp_path)
    assert "is in no git checkout" in " ".join(cli("diff --base main").err.split())
