import json
import subprocess
import sys

import pytest
import yaml

import moorage
from tests.builders import annotated, config_map, thing

ITEM = """\
apiVersion: config.kubernetes.io/v1
kind: ResourceList
items:
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: a  # kept
    annotations:
      internal.config.kubernetes.io/path: a.yaml
      internal.config.kubernetes.io/index: '2'
"""


def test_comments_and_annotations_survive_and_results_say_what_went():
    reply, _ = moorage.run_function(ITEM + "  status: {}\n")
    assert reply.startswith(ITEM + "results:\n")
    assert yaml.safe_load(reply)["results"] == [
        {
            "message": "removed status",
            "severity": "info",
            "tags": {"rule": "status"},
            "resourceRef": {"apiVersion": "v1", "kind": "ConfigMap", "name": "a"},
            "field": {"path": "status"},
            "file": {"path": "a.yaml", "index": 2},
        }
    ]
    assert moorage.run_function(ITEM) == (ITEM, ())


def test_json_with_earlier_results_and_a_malformed_item():
    earlier = {"message": "earlier"}
    given = {"kind": "ResourceList", "items": [config_map("A") | {"status": {}}, 7], "results": [earlier]}
    reply = yaml.safe_load(moorage.run_function(json.dumps(given))[0])
    assert reply["items"] == [config_map("A"), 7]
    assert reply["results"][0] == earlier
    assert [each["tags"]["rule"] for each in reply["results"][1:]] == ["invalid-object", "status", "invalid-name"]


@pytest.mark.parametrize("text", ["", "kind: ConfigMap", "kind: ResourceList\nitems: 3", f"{ITEM}---\n{ITEM}"])
def test_anything_but_one_resource_list_is_refused(text):
    with pytest.raises(moorage.InputError, match="ResourceList"):
        moorage.run_function(text)


def test_inside_kustomize(tools, tmp_path):
    def build(*objects):
        (tmp_path / "app.yaml").write_text(moorage.to_yaml(objects))
        words = ["kustomize", "build", "--enable-alpha-plugins", "--enable-exec", tmp_path]
        return subprocess.run(words, capture_output=True, text=True)

    function = {
        "config.kubernetes.io/function": json.dumps({"exec": {"path": sys.executable, "args": ["-m", "moorage", "fn"]}})
    }
    (tmp_path / "fn.yaml").write_text(json.dumps(annotated(thing("moorage.dev/v1alpha1", "Lint", "lint"), function)))
    (tmp_path / "kustomization.yaml").write_text("resources: [app.yaml]\nnamePrefix: x-\ntransformers: [fn.yaml]\n")

    built = build(config_map("a", switch="on", mode="0644") | {"status": {"old": True}})
    assert (built.returncode, built.stderr) == (0, "")
    assert yaml.safe_load(built.stdout) == config_map("x-a", switch="on", mode="0644")

    built = build(config_map("Bad"))
    assert built.returncode == 1
    assert "'x-Bad' is not valid" in built.stderr
