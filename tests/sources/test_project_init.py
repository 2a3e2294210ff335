from pathlib import Path

import pytest

from moorage import InputError, read_project
from moorage.sources.init import init

OBJECT = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
CHART = "apiVersion: v2\nname: a\nversion: 1.0.0\n"


def sources_after_init(tree, files):
    tree({f"My Shop/{name}": text for name, text in files.items()})
    assert init("My Shop") == Path("My Shop/moorage.yaml")
    releases = read_project("My Shop").releases
    return {each.name: [str(path.relative_to("My Shop")) for path in each.sources.paths] for each in releases}


def test_each_chart_kustomization_and_folder_of_manifests_is_a_release(tree):
    files = {
        "charts/cache/Chart.yaml": CHART,
        "charts/cache/templates/a.yaml": "{{ broken",
        "charts/common/Chart.yaml": CHART + "type: library",
        "web/base/kustomization.yaml": "resources: [../../shared.yaml]",
        "web/overlays/dev/kustomization.yaml": "resources: [../../base]",
        "web/overlays/prod/kustomization.yaml": "resources: [../../base]",
        "shared.yaml": OBJECT,
        "deploy/a.yaml": OBJECT,
        "deploy/more/b.yaml": OBJECT,
        "other/cache/${a}.yaml": OBJECT,
        "other/cache/values.yaml": "replicas: 1",
        "package.json": "{}",
        "node_modules/x/a.yaml": OBJECT,
    }
    assert sources_after_init(tree, files) == {
        "cache": ["charts/cache"],
        "my-shop": ["deploy"],
        "other-cache": ["other/cache/${a}.yaml"],
        "web": ["web/overlays/dev"],
    }
    assert "# Also found for web: web/overlays/prod." in Path("My Shop/moorage.yaml").read_text()


@pytest.mark.parametrize(
    ("files", "sources"),
    [({"Chart.yaml": CHART}, ["."]), ({"a.yaml": OBJECT}, ["a.yaml"]), ({"a.txt": ""}, ["deploy"])],
)
def test_a_lone_release_is_named_after_the_folder(tree, files, sources):
    assert sources_after_init(tree, files) == {"my-shop": sources}


def test_nothing_is_overwritten(tree):
    tree({"moorage.yaml": "mine"})
    with pytest.raises(InputError, match=r"moorage\.yaml exists already"):
        init()
    assert Path("moorage.yaml").read_text() == "mine"
    with pytest.raises(InputError, match="absent: no such folder"):
        init("absent")
