"""Reading with a revision's CRDs at hand gives just what reading afresh does."""

import random

import pytest

from moorage import InputError, Patch, Sources
from moorage.sources import limits
from moorage.sources.project.sources import Target
from moorage.sources.render.read import Reader

CRD = """apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: NAME, LABELS}
spec: {group: GROUP}
"""


def random_crd(dice, name):
    labels = dice.choice(["", "labels: {a: b}", "labels: {a: null}", "creationTimestamp: null"])
    text = CRD.replace("NAME", name).replace("LABELS", labels).replace("GROUP", dice.choice(["a", "b", "&x c, d: *x"]))
    return "# a comment\n" * dice.randrange(2) + text + dice.choice(["", "status: {}\n"])


def read(sources, stored=({}, [])):
    """The manifest, and what a revision would store of it."""
    reader = Reader(sources)
    crds = reader.know_crds(*stored)
    manifest = reader.read(Target.named)
    return manifest, (crds.among(manifest) if crds else {}, list(manifest))


@pytest.mark.parametrize("seed", range(5))
def test_objects_and_lines_are_the_same_however_the_file_is_edited(tmp_path, seed):
    dice, file, stored, spared = random.Random(seed), tmp_path / "a.yaml", ({}, []), 0
    texts = {name: random_crd(dice, name) for name in "abcde"}
    for _ in range(30):
        name = dice.choice("abcde")
        texts[name] = random_crd(dice, name)
        file.write_text("---\n".join(dice.sample(list(texts.values()), dice.randint(3, 5))))
        earlier, (manifest, stored) = stored[1], read(Sources([file]), stored)
        assert manifest.definitions == Reader(Sources([file])).read(Target.named).definitions
        spared += sum(each.body is body for each in manifest.definitions for body in earlier)
    assert spared > 10


def test_a_patched_crd_neither_stands_for_its_text_nor_is_taken_from_a_revision(tmp_path):
    (file := tmp_path / "a.yaml").write_text(CRD.replace(", LABELS", "") + "status: {}\n")
    patched = Sources(
        [file], patches=[Patch([{"op": "move", "from": "/status", "path": "/spec/moved"}], {"name": "NAME"})]
    )
    plain, stored = read(Sources([file]))
    changed, stored_changed = read(patched, stored)
    assert [each["spec"] for each in changed] == [{"group": "GROUP", "moved": {}}]
    assert read(Sources([file]), stored_changed)[0] == plain


def test_a_known_crd_counts_against_the_limit(tmp_path, monkeypatch):
    (file := tmp_path / "a.yaml").write_text(text := CRD.replace(", LABELS", ""))
    _, stored = read(Sources([file]))
    [(_, _, values)] = stored[0].values()
    file.write_text(f"{text}---\n{text}")
    monkeypatch.setattr(limits, "MAX_VALUES", 2 * values - 1)
    with pytest.raises(InputError, match="more than the limit"):
        read(Sources([file]), stored)
