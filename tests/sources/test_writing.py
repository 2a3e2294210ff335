import json
import os
import random

import pytest
import yaml

from moorage import InputError, Manifest, export, to_yaml
from moorage.report.document import to_json
from moorage.sources.yaml.reader import read_documents
from tests.builders import config_map, inside, secret, thing
from tests.sources.inputs import kubectl_reads, manifest

PIECES = [
    *"ab019 \n\n\t\r#:-'\"\\{}[],&*!|>%@`?=~._e+é😀\x00\x1b\x7f\x85\xa0\u2028\u202e\ufeff",
    *["y", "No", "null", "0x", "0o7", "<<", "---", "...", "\n---\n", ".inf", "2024-01-02", "12:30", "x" * 130],
]


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 1, 2, 3, 6])))


def value(rng, levels=3):
    match rng.randrange(6 if levels else 4):
        case 0:
            return rng.choice([None, True, False, 0, -7, 2**63 - 1, 0.1, -2.5e-9, 1e-7, 1e30])
        case 4:
            return [value(rng, levels - 1) for _ in range(rng.randrange(4))]
        case 5:
            return {text(rng): value(rng, levels - 1) for _ in range(rng.randrange(4))}
    return text(rng)


def test_what_is_written_reads_back_the_same_everywhere(tools):
    rng = random.Random(4)
    objects = [thing("example.com/v1", "Widget", "a", v=[value(rng) for _ in range(8)]) for _ in range(400)]
    written = to_yaml(objects)
    ours = [document.value for document in read_documents(written, "out.yaml")]
    for read_back in ours, kubectl_reads(written), yaml.load_all(written, yaml.CSafeLoader):
        for meant, got in zip(objects, read_back, strict=True):
            assert json.dumps(got["v"], sort_keys=True) == json.dumps(meant["v"], sort_keys=True)


def test_the_layout():
    labels = {"a": "b"}
    first = {"script": "a\nb\n", "on": "0644", "long": "word " * 30 + "é", "list": [labels, labels], "none": {}}
    assert to_yaml([first, {"a": 1}]) == (
        f'list:\n- a: b\n- a: b\nlong: {"word " * 30}é\nnone: {{}}\n"on": "0644"\nscript: |\n  a\n  b\n---\na: 1\n'
    )


def files(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def test_export_names_files_after_objects_and_reads_back(tmp_path):
    objects = [inside("x", config_map("a")), inside("y", config_map("a")), thing("apps/v1", "Deployment", "web")]
    export(Manifest(objects), tmp_path)
    assert files(tmp_path) == ["apps-v1.Deployment-web.yaml", "v1.ConfigMap-x.a.yaml", "v1.ConfigMap-y.a.yaml"]
    assert manifest(tmp_path) == Manifest(objects)


def test_any_name_gets_a_file_of_its_own(tmp_path):
    names = ["../../up", "system:a", "system-a", "System-A", "a" * 253, "a" * 252, "é\n"]
    roles = Manifest(thing("rbac.authorization.k8s.io/v1", "ClusterRole", name) for name in names)
    paths = export(roles, tmp_path)
    assert {path.parent for path in paths} == {tmp_path}
    assert len({path.name.lower() for path in paths}) == len(names)
    assert manifest(tmp_path) == roles


def test_a_second_export_replaces_the_first(tmp_path):
    export(Manifest([config_map("a"), config_map("b")]), tmp_path)
    (tmp_path / ".gitattributes").touch()
    export(Manifest([config_map("b", new="1")]), tmp_path)
    assert list(manifest(tmp_path)) == [config_map("b", new="1")]
    assert (tmp_path / ".gitattributes").exists()


def test_export_never_touches_others_files(tmp_path):
    (mine := tmp_path / "v1.ConfigMap-a.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"holds v1\.ConfigMap-a\.yaml, which no export wrote"):
        export(Manifest([config_map("a"), config_map("b")]), tmp_path)
    assert list(tmp_path.iterdir()) == [mine]
    assert mine.read_text() == "mine"


def test_only_its_owner_can_read_an_exported_secret(tmp_path):
    wrapped = thing("appcontroller.k8s/v1alpha1", "Definition", "d", secret=secret("b", key="value"))
    before = os.umask(0o022)
    try:
        paths = export(Manifest([secret("a", key="value"), config_map("a"), wrapped]), tmp_path)
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o600, 0o644, 0o600]


@pytest.mark.parametrize("hidden", "\x1b\r\x7f\x85\x9b\u061c\u200b\u200f\u2028\u202e\u2066\ufeff\U000e0041", ids=ascii)
def test_what_a_terminal_would_obey_is_escaped_in_yaml_and_json(hidden):
    body = {f"k{hidden}": [f"a{hidden}b", f"é\n{hidden}\n", f"\\{hidden}"]}
    as_yaml, as_json = to_yaml([body]), to_json(body)
    assert hidden not in as_yaml + as_json
    assert "é" in as_yaml
    assert yaml.safe_load(as_yaml) == json.loads(as_json) == body
