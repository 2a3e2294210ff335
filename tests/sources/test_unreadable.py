"""Input that cannot be read is an error. Were it an absence, the next apply would prune its objects."""

import os
import subprocess
from pathlib import Path

import pytest

import moorage
from moorage import InputError, Patch
from tests.sources.inputs import chart, config, jsonnet_config, manifest, part, places, refusal

pytestmark = pytest.mark.usefixtures("tools")
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
PLAIN = {"app/a.yaml": config("a")}
TANKA = {"app/main.jsonnet": "import 'a.libsonnet'", "app/vendor/a.libsonnet": jsonnet_config()}


def git(*arguments):
    settings = "-c", "user.name=tests", "-c", "user.email=tests@example.com", "-c", "protocol.file.allow=always"
    subprocess.run(["git", *settings, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("target", ["absent", "ITSELF"])
@pytest.mark.parametrize(
    ("files", "link"),
    [
        *((PLAIN, name) for name in ("db", "db.txt", "kustomization.yaml", "Chart.yaml", "main.jsonnet")),
        *((chart("app"), name) for name in ("values.yaml", "templates/db", "crds", "charts", ".helmignore")),
        (part("app", "1.0.0", {"name": "db"}), "Chart.lock"),
        (TANKA, "spec.json"),
        (TANKA, "a.libsonnet"),
    ],
)
def test_a_link_that_leads_nowhere(tree, files, link, target):
    (tree(files) / "app" / link).symlink_to(target.replace("ITSELF", Path(link).name))
    assert f"app/{link}: " in (message := refusal("app")) and "cannot read" in message


def test_a_path_through_a_link_to_nowhere_is_not_taken_for_a_chart(tree):
    (tree({}) / "deploy").symlink_to("absent")
    assert refusal("deploy") == refusal("deploy/prod") == "cannot read deploy: No such file or directory"


def test_a_link_that_would_never_be_read_may_lead_nowhere(tree):
    root = tree(PLAIN | chart("chart") | {"chart/.helmignore": "result"})
    for link in "app/.#a.yaml", "chart/result":
        (root / link).symlink_to("absent")
    assert len(manifest("app", "chart")) == 2


def test_a_chart_may_hold_neither_itself_nor_a_pipe(tree):
    (link := tree(chart("app")) / "app/templates/again").symlink_to("..")
    assert refusal("app") == "app/templates/again is a link to a folder that holds it"
    link.unlink()
    os.mkfifo(link)
    assert refusal("app").startswith("app/templates/again is not a regular file")


@pytest.mark.parametrize("files", [PLAIN, chart("app")])
def test_a_folder_that_may_not_be_listed(tree, monkeypatch, files):
    def iterdir(folder, real=Path.iterdir):  # permissions would not stop root
        if folder.name == "db":
            raise PermissionError(13, "Permission denied")
        return real(folder)

    tree(files | {"app/db/b.yaml": config("b")})
    monkeypatch.setattr(Path, "iterdir", iterdir)
    assert refusal("app") == "cannot read app/db: Permission denied"


@pytest.mark.parametrize("pointer", [POINTER, POINTER.replace("\n", "\r\n")], ids=["lf", "crlf"])
def test_a_git_lfs_pointer(tree, web, pointer):
    tree(chart("app") | chart("other") | dict.fromkeys(["p.yaml", "p.tgz", "other/files/p", "k/p", "s/p"], pointer))
    tree({"k/kustomization.yaml": "configMapGenerator: [{name: a, files: [p]}]", "main.jsonnet": "importstr 'p.yaml'"})
    tree({"s/kustomization.yaml": "secretGenerator: [{name: a, files: [p]}]"})
    web.pages["/p"] = pointer.encode()
    for source in "p.yaml", "p.tgz", "other", "k", "s", "main.jsonnet", f"{web.url}/p":
        assert "is a Git LFS pointer" in refusal(source), source
    for options in {"values": "p.yaml"}, {"set_file": "a=p.yaml"}, {"patches": Patch(Path("p.yaml"))}:
        assert "p.yaml is a Git LFS pointer" in refusal("app", **options)


@pytest.mark.parametrize(("files", "place"), [(PLAIN, "app/db"), (chart("app"), "app/templates/my db")])
def test_a_submodule_that_is_not_checked_out(tree, files, place):
    tree({"db/b.yaml": config("b")} | {f"work/{name}": text for name, text in files.items()})
    for folder in "db", "work":
        git("init", folder)
        if folder == "work":
            git("-C", folder, "submodule", "add", str(Path("db").resolve()), place)
        git("-C", folder, "add", ".")
        git("-C", folder, "commit", "--message=all")
    git("clone", "work", "clone")
    for source in "clone/app", f"clone/{place}", f"clone/{place}/b.yaml":
        assert refusal(source).startswith(f"clone/{place} is a git submodule that is not checked out")
    git("-C", "clone", "submodule", "update", "--init")
    Path("clone/app/empty").mkdir()
    Path("clone/app/.helmignore").write_text(".git")
    assert len(manifest("clone/app")) == 2


def test_a_sparse_checkout_that_leaves_out_part_of_a_source(tree):
    tree({f"app/{name}/a.yaml": config(name) for name in ("web", "db")})
    for command in "init", "add .", "commit --message=all", "sparse-checkout set app/web":
        git(*command.split())
    assert refusal("app").startswith("app/db/a.yaml is left out by git's sparse checkout")
    assert len(manifest("app/web")) == 1


def test_two_objects_without_a_separator(tree):
    tree({"a.yaml": config("a") + config("b"), "b.yaml": "kind: Secret\n" + config("b")})
    assert refusal("a.yaml") == "a.yaml:6: this is the kind of a second object; put --- between them"
    assert len(manifest("b.yaml")) == 1


def test_a_file_whose_name_is_not_utf8(tree):
    tree({os.fsdecode(b"app/caf\xe9.yaml"): config("a")})
    assert places("app") == [("a", "app/caf\ufffd.yaml:1")]


def test_a_folder_of_jsonnet_files_without_an_entry_point(tree):
    tree(PLAIN | {"app/db/db.jsonnet": jsonnet_config()})
    assert refusal("app") == refusal("app/db")
    assert refusal("app").endswith("name its files as sources, such as app/db/db.jsonnet")
    assert len(manifest("app/a.yaml", "app/db/db.jsonnet")) == 2


def test_init_passes_over_what_it_cannot_read(tree):
    (tree(PLAIN | {"tools/build.jsonnet": "{}"}) / "result").symlink_to("absent")
    assert "sources: [app]" in moorage.init().read_text().replace("\n    - app", " [app]")


def test_a_nul_in_a_path(tree):
    tree(chart("app") | part("top", "1.0.0", {"name": "db", "repository": "file://a\0"}))
    for options in {"values": "a\0"}, {"set_file": "a=a\0"}, {"patches": Patch(Path("a\0"))}:
        assert refusal("app", **options).endswith("'a\\x00' is not a path")
    for source in "a\0", "top", moorage.ChartSource("a\0"):
        assert refusal(source).endswith("is not a path")
    with pytest.raises(InputError, match="is not a path"):
        moorage.export(manifest("app"), "a\0")


@pytest.mark.parametrize("options", [{}, {"values": "big"}, {"set_file": "a=big"}, {"patches": Patch(Path("big"))}])
def test_an_oversized_file_is_refused_unread(tree, monkeypatch, options):
    with (tree(chart("app")) / ("big" if options else "app/big")).open("wb") as file:
        file.truncate(4 << 30)
    real = moorage.sources.files.read_stream
    monkeypatch.setattr(
        "moorage.sources.files.read_stream", lambda *given: real(*given) if "big" not in given[1] else 0
    )
    assert refusal("app", **options).endswith("big: the input is larger than the limit of 128 MiB")
