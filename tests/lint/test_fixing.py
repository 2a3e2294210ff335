import codecs
import json
import random
from pathlib import Path

import pytest
import yaml

import moorage
from tests.builders import config_map, crd, workload

HEAD = "apiVersion: v1\nkind: ConfigMap\n"
NAMED = HEAD + "metadata:\n  name: a\n"
CLAIMS = "apiVersion: apps/v1\nkind: StatefulSet\nmetadata: {name: a}\nspec:\n  volumeClaimTemplates:\n"
# What stands «so» is cut out, and everything else stays.
CASES = {
    "block": f"# é😀\n{NAMED}«  uid: x\n»\n# kept\n«status:\n  a:\n  - 1\n»\ndata:   {{k: 'v'}}  # kept\n",
    "no last newline": NAMED + "«status: {}»",
    "empty value": "«status:\n»" + NAMED,
    "quoted key, twice": NAMED + '«"status": 1\nstatus: 2\n»',
    "block of text": NAMED + "«status:\n  log: |\n    # no comment\n    x\n»\ndata: {}\n",
    "comments inside": NAMED + "data:\n  k: |\n    v\n«status: »# one\n«    a: '# no'\n    »# two\n«    b: 1\n»",
    "emptied annotations": NAMED + "«  annotations:\n    deployment.kubernetes.io/revision: '1'\n»",
    "flow": HEAD + "metadata: {«uid: x, »name: a«, generation: 1, selfLink: ''»}\n",
    "flow with comment": HEAD + "metadata: {\n  «uid: x, »# why\n  name: a\n}\n",
    "after a dash": CLAIMS + "  - «status:\n      phase: Pending\n    »metadata: {name: d}\n",
    "documents": f"---\n{NAMED}«status: 1\n»--- # b\n# c\n---\n{NAMED.replace(': a', ': b')}«status: 1\n»...\n",
    "list": "kind: PodList\napiVersion: v1\nitems:\n- metadata: {name: a}\n«  status: {}\n»metadata: {uid: x}\n",
    "json": '{"apiVersion": "v1", "kind": "Pod",\n\t"x": "\\ud83d\\ude00", "metadata": {"name": "a"}«,\n"status": 1»}',
    "json stream": "".join(
        f'{{«"status":1,»"apiVersion":"v1","kind":"Pod","metadata":{{"name":"{n}"}}}}\n' for n in "ab"
    ),
}
SAVED = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "app.yaml"


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("marked", CASES.values(), ids=CASES)
def test_only_the_residue_goes(path, marked, saved):
    pieces = marked.replace("«", "»").split("»")
    path.write_bytes(saved("".join(pieces)))
    findings = moorage.fix(path)
    assert path.read_bytes() == saved("".join(pieces[::2]))
    assert {each.fixed for each in findings} == {True}


def test_any_layout_keeps_its_meaning_and_comes_out_clean(path):
    def shuffled(value):
        if isinstance(value, dict):
            return {key: shuffled(value[key]) for key in chance.sample(list(value), len(value))}
        return list(map(shuffled, value)) if isinstance(value, list) else value

    claims = [{"metadata": {"name": "d", "creationTimestamp": None}, "status": {"phase": "Pending"}}]
    objects = [
        workload("w", "StatefulSet", volumeClaimTemplates=claims),
        config_map("c", k="a\n# b\n"),
        crd("a.example"),
    ]
    for body in objects:
        body["metadata"] |= {"uid": "1", "managedFields": [{"manager": "é"}], "generation": 1}
        body["status"] = {"conditions": [{"message": "long " * 30}], "text": "a\n\nb"}
    for seed in range(60):
        chance = random.Random(seed)
        documents = shuffled(chance.choice([objects, [{"apiVersion": "v1", "kind": "List", "items": objects}]]))
        style = {"default_flow_style": chance.choice([True, False, None]), "indent": chance.choice([2, 4])}
        as_yaml = yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True, **style)
        path.write_text(
            "\n".join(json.dumps(each, indent=seed % 3 or None) for each in documents) if seed % 4 == 0 else as_yaml
        )
        assert {each.fixed for each in moorage.fix(path)} == {True}, seed
        assert moorage.load(path) == moorage.Manifest(objects), seed


@pytest.mark.parametrize("text", [NAMED + "status: &s {k: v}\ndata: *s\n", NAMED + "<<: {status: {}}\n"])
def test_what_cannot_be_cut_safely_is_left_and_reported(path, text):
    path.write_text(text)
    [finding] = moorage.fix(path)
    assert (path.read_text(), finding.fixed) == (text, False)
    assert "by hand" in finding.message


def test_the_mode_and_a_link_survive_and_nothing_is_left_behind(path):
    path.write_text(NAMED + "status: {}\n")
    path.chmod(0o640)
    (link := path.with_name("link.yaml")).symlink_to(path)
    moorage.fix(link)
    assert (path.read_text(), path.stat().st_mode & 0o777, link.is_symlink()) == (NAMED, 0o640, True)
    assert sorted(path.parent.iterdir()) == [path, link]


def test_a_failed_write_loses_nothing(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path.write_text(text := NAMED + "status: {}\n")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(moorage.InputError, match=r"cannot fix .*No space"):
        moorage.fix(path)
    assert (path.read_text(), list(path.parent.iterdir())) == (text, [path])


def test_one_unreadable_file_stops_all_fixing(path):
    path.write_text(text := NAMED + "status: {}\n")
    Path(path.parent, "broken.yaml").write_text("a: [")
    with pytest.raises(moorage.InputError, match=r"broken\.yaml"):
        moorage.fix(path.parent)
    assert path.read_text() == text
