import base64
import gc
import io
import json
import threading

import pytest

from moorage import InputError, Sources
from moorage.sources import limits
from tests.builders import config_map
from tests.sources.inputs import chart, config, jsonnet_config, manifest, places, refusal

CLEAN = config("a", "text: |", "  é", "  b") + "---\n" + config("b")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"# note\n---\n\n---\n{CLEAN}---\n# note".encode(),
    ],
    ids=["crlf", "bom", "powershell", "empty documents"],
)
def test_files_as_people_save_them(tree, saved):
    tree({"clean.yaml": CLEAN, "saved.yaml": saved})
    assert list(manifest("saved.yaml")) == [config_map("a", text="é\nb\n"), *list(manifest("clean.yaml"))[1:]]


def test_other_encodings_are_refused_rather_than_garbled(tree):
    tree({"a.yaml": CLEAN.encode("cp1252")})
    assert refusal("a.yaml") == "a.yaml:7: this is not UTF-8; save the file as UTF-8"


def test_objects_and_list_items_keep_their_lines(tree):
    items = "".join(f"- apiVersion: v1\n  kind: ConfigMap\n  metadata: {{name: {name}}}\n" for name in "bc")
    typed = {"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": name}} for name in "dd"]}
    tree(
        {
            "a.yaml": f"# note\n{config('a')}---\napiVersion: v1\nkind: List\nitems:\n{items}",
            "b.json": json.dumps(typed, indent=1) + "\n" + json.dumps(config_map("e")),
        }
    )
    lines = ["a.yaml:2", "a.yaml:10", "a.yaml:13", "b.json:5", "b.json:10", "b.json:17"]
    assert places("a.yaml", "b.json") == list(zip("abcdde", lines, strict=True))


def test_what_is_no_object_is_refused_with_its_place(tree):
    tree({"a.yaml": config("a") + "---\nreplicas: 3\n"})
    assert refusal("a.yaml") == "a.yaml:6: the object has no apiVersion"


def test_folders_are_searched_in_order(tree):
    root = tree(
        {
            "deploy/z.YML": config("z"),
            "deploy/a/b.json": json.dumps(config_map("b")),
            "deploy/a.yaml": config("a"),
            "deploy/README.md": "# no",
            "deploy/moorage.yaml": "sources: [.]",
            "deploy/.github/ci.yaml": "on: push",
            "deploy/.gitlab-ci.yml": "stages: []",
            "elsewhere/c.yaml": config("c"),
        }
    )
    (root / "deploy/a/loop").symlink_to(root / "deploy")
    (root / "deploy/linked").symlink_to(root / "elsewhere")
    assert [name for name, _ in places("deploy")] == ["b", "a", "c", "z"]


def test_nested_folders_go_to_their_renderers(tree, tools):
    tree(
        chart("deploy/chart")
        | {
            "deploy/k/kustomization.yaml": "namePrefix: k-\nresources: [a.yaml]",
            "deploy/k/a.yaml": config("a"),
            "deploy/plain.yaml": config("plain"),
            "deploy/tanka/jsonnetfile.json": "{}",
            "deploy/tanka/vendor/library/main.jsonnet": "error 'not an environment'",
            "deploy/tanka/prod/main.jsonnet": "{ map: " + jsonnet_config(name="'t'") + "}",
        }
    )
    assert places("deploy") == [
        ("settings", "deploy/chart/templates/map.yaml"),
        ("k-a", "deploy/k/kustomization.yaml"),
        ("plain", "deploy/plain.yaml:1"),
        ("t", "deploy/tanka/prod/main.jsonnet at .map"),
    ]


def test_paths_that_lead_nowhere(tree):
    root = tree({"deploy/web.yaml": config("a")})
    assert refusal("deploy/wbe.yaml") == "deploy/wbe.yaml: no such file or folder; did you mean web.yaml?"
    assert refusal("") == "'' is not a path"
    (root / "deploy/gone.yaml").symlink_to("absent")
    assert refusal("deploy") == "cannot read deploy/gone.yaml: No such file or directory"


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(config("a").encode())))
    assert places("-") == [("a", "<stdin>:1")]


def test_loading_leaves_the_garbage_collector_alone(tree, monkeypatch):
    tree({"a.yaml": config("a")})
    monkeypatch.setattr(gc, "disable", lambda: pytest.fail("the collector was turned off"))
    assert len(manifest("a.yaml")) == 1


def test_options_that_nothing_reads_get_a_warning(tree):
    tree({"a.yaml": config("a")})
    assert manifest("a.yaml", set=["a=1"]).warnings == ("--set has no effect: no source is a Helm chart",)


def test_a_repr_shows_no_variables():
    assert "hunter2" not in repr(
        Sources(".", set="password=hunter2", values={"a": "hunter2"}, ext_str={"password": "hunter2"})
    )


async def test_a_urls_credentials_are_sent_and_never_shown(web):
    web.pages["/a.yaml"] = config("a").encode()
    private = web.url.replace("://", "://me:hunter2@")
    assert places(f"{private}/a.yaml?token=hunter2") == [("a", f"{web.url}/a.yaml:1")]
    assert web.requests[0][1]["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    assert refusal(f"{private}/b?token=hunter2") == f"cannot download {web.url}/b: the server answered 404 Not Found"
    assert "hunter2" not in refusal(web.url.replace("://", "://me:hunter2/@"))


def test_a_download_cut_short_is_an_error(web):
    def half(request):
        request.send_response(200)
        request.send_header("Content-Length", "1000")
        request.end_headers()
        request.wfile.write(config("a").encode())

    web.pages["/a.yaml"] = half
    assert refusal(f"{web.url}/a.yaml").startswith(f"cannot download {web.url}/a.yaml")


def test_downloads_are_limited_in_size_and_time(web, monkeypatch):
    done = threading.Event()
    web.pages |= {"/big": b"#" * 2000, "/silent": lambda _: done.wait(60)}
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    assert "/big: the input is larger than the limit" in refusal(f"{web.url}/big")
    monkeypatch.setattr(limits, "DOWNLOAD_SECONDS", 0.05)
    assert "/silent within the limit of 0.05 s" in refusal(f"{web.url}/silent")
    done.set()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paths": {"kind": "Secret"}}, "paths takes paths and URLs"),
        ({"values": [1]}, "values takes files and mappings"),
        ({"set": {"a": "b"}}, "give a mapping as values"),
        ({"ext_str": {"a": 1}}, "ext_str takes a mapping of names to strings"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(options, message):
    with pytest.raises(InputError, match=message):
        Sources(**{"paths": "."} | options)
