"""Arbitrary JSON, built from the names and words that the code looks for, so that it gets past the first check."""

import random
import re
from pathlib import Path

import pytest

import moorage.health
from moorage import State, decode_statuses, encode_status
from moorage.health.builtin import CHECKS
from moorage.health.fields import MAX_REASON
from moorage.health.judge import judge
from moorage.health.pods import trouble
from moorage.health.workloads import WORKLOADS

SOURCES = {path.stem: path.read_text() for path in Path(moorage.health.__file__).parent.glob("*.py")}
ODD = [
    None,
    True,
    False,
    0,
    1,
    2,
    -1,
    10**30,
    0.5,
    float("nan"),
    "",
    "7",
    "²",
    "1/0",
    "\ud800",
    "\x1b[2J\n" + "x" * 900,
]
KINDS = [
    *((kind, "builtin") for kind in (*CHECKS, ("", "PersistentVolumeClaim"))),
    *((kind, "workloads") for kind in WORKLOADS),
    (("", "Pod"), "pods"),
    *((("example.com", kind), module) for kind in ("Widget", "Backup") for module in ("conventions", "conditions")),
    *((("argoproj.io", kind), "custom") for kind in ("Application", "Rollout", "CronWorkflow")),
    (("cert-manager.io", "CertificateRequest"), "custom"),
    (("gloo.solo.io", "Upstream"), "codec"),
]


def arbitrary_json(module, seed):
    """Endless values made of the one-word strings in a module's source."""
    rng = random.Random(seed)
    names = sorted(set(re.findall(r'"(\w+)"', SOURCES[module] + SOURCES["fields"])))

    def value(depth):
        shape = rng.random()
        if depth == 0 or shape < 0.4:
            return rng.choice(rng.choice([ODD, names]))
        return [mapping(depth - 1), value(depth - 1)] if shape < 0.6 else mapping(depth - 1)

    def mapping(depth):
        return {name: value(depth) for name in rng.sample(names, 1 + 2 * depth)}

    while True:
        conditions = [{"type": rng.choice(names), "status": rng.choice(["True", "False"])} | mapping(1) for _ in "ab"]
        yield rng.choice([value(2), mapping(3), mapping(2) | {"conditions": conditions}])


def is_one_bounded_line(text):
    return len(text) <= MAX_REASON and text.isprintable()


@pytest.mark.parametrize(("group_kind", "module"), KINDS, ids=str)
def test_any_object_gets_a_state_and_a_bounded_reason(group_kind, module):
    group, kind = group_kind
    values = arbitrary_json(module, seed=kind)
    for number in range(60):
        metadata = {"generation": 1} if number % 5 else next(values)
        obj = {"apiVersion": f"{group}/v1".lstrip("/"), "kind": kind, "metadata": metadata}
        health = judge(obj | {"spec": next(values), "status": next(values)})
        assert isinstance(health.state, State)
        assert is_one_bounded_line(health.reason)


def test_any_object_may_meet_a_rule():
    values = arbitrary_json("conventions", seed=1)
    for _ in range(100):
        obj = {"apiVersion": next(values), "kind": next(values), "status": next(values)}
        health = judge(obj, ready_when="status.absent > 1")
        assert health.state == "Progressing"
        assert is_one_bounded_line(health.reason)


def test_any_pod_may_be_asked_for_its_trouble():
    values = arbitrary_json("pods", seed=2)
    states = [{"waiting": next(values), "terminated": next(values)} for _ in range(300)]
    found = [trouble({"status": {"containerStatuses": [{"state": state, "lastState": state}]}}) for state in states]
    assert any(found)
    assert all(is_one_bounded_line(each.message) for each in found if each)


def test_any_status_decodes_to_entries_that_can_be_stored_again():
    values = arbitrary_json("codec", seed=3)
    for _ in range(300):
        stored = next(values)
        for entry in (*decode_statuses(stored).values(), *decode_statuses({"statuses": stored}).values()):
            assert decode_statuses(encode_status(entry))[""].state == entry.state
