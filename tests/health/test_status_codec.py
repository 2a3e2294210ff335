import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage import ControllerStatus, decode_statuses, encode_status
from moorage.health.judge import judge
from tests.builders import thing, widget

ACCEPTED = ControllerStatus(
    "Accepted", reported_by="x", subresource_statuses={"Proxy.a.b": ControllerStatus("Warning")}
)


@pytest.mark.parametrize(
    ("stored", "key"),
    [
        ({"state": 1, "reported_by": "x", "subresource_statuses": {"Proxy.a.b": {"state": 3}}}, ""),
        ({"state": 1, "reportedBy": "x", "subresourceStatuses": {"Proxy.a.b": {"state": "Warning"}}}, ""),
        ({"statuses": {"ops": encode_status(ACCEPTED)}, "state": 2}, "ops"),
        ({"statuses": "garbage", **encode_status(ACCEPTED)}, ""),
        ({"statuses": {"ops": encode_status(ACCEPTED) | {"future": [1]}, "bad": 7, "worse": None}}, "ops"),
    ],
)
def test_every_generation_decodes(stored, key):
    assert decode_statuses(stored) == {key: ACCEPTED}


@pytest.mark.parametrize(
    "stored", [None, 1, "Accepted", [], {}, {"statuses": [1]}, {"state": "Running"}, {"state": True}]
)
def test_anything_else_is_empty(stored):
    assert decode_statuses(stored) == {}


def test_a_bad_field_spoils_only_itself():
    entry = {"state": "Quarantined", "reason": 4, "reportedBy": "x", "details": [], "Messages": ["kept", 5]}
    assert decode_statuses({"statuses": {"ops": entry}}) == {
        "ops": ControllerStatus(reported_by="x", messages=("kept",))
    }


def test_deep_nesting_is_cut():
    stored, status = {"state": 1}, ControllerStatus()
    for _ in range(5000):
        stored = {"state": 1, "subresourceStatuses": {"x": stored}}
        status = ControllerStatus(subresource_statuses={"x": status})
    assert decode_statuses(stored)[""].state == "Accepted"
    assert judge(widget("example.com") | {"status": stored}).state == "Ready"
    assert json.dumps(encode_status(status)).count('"x"') == 16


def test_a_reason_is_cut_between_characters():
    assert encode_status(ControllerStatus(reason="€" * 400))["reason"] == "€" * 341


def test_the_gravest_hundred_subresources_are_kept():
    many = {f"Pod.a.{n}": ControllerStatus("Accepted") for n in range(150)} | {"Z.z.z": ControllerStatus("Rejected")}
    kept = encode_status(ControllerStatus(subresource_statuses=many))["subresourceStatuses"]
    assert len(kept) == 100
    assert "Z.z.z" in kept


def statuses(subresources):
    text = st.text(max_size=8)
    states = st.sampled_from(["Pending", "Accepted", "Rejected", "Warning"])
    details = st.dictionaries(text, st.integers(), max_size=2)
    return st.builds(ControllerStatus, states, text, text, subresources, details, st.lists(text, max_size=2).map(tuple))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(statuses(st.dictionaries(st.text(max_size=4), statuses(st.just({})), max_size=3)))
def test_round_trip(status):
    stored = json.loads(json.dumps(encode_status(status)))
    assert decode_statuses({"statuses": {"ops": stored}}) == {"ops": status}
    assert decode_statuses(stored) == {"": status}


@pytest.mark.parametrize(
    ("status", "state", "reason"),
    [
        ({"state": 1, "reported_by": "x"}, "Ready", ""),
        ({"reportedBy": "x"}, "Progressing", "Pending"),
        ({"statuses": {"a": {"state": "Accepted"}}}, "Ready", ""),
        (
            {"statuses": {"a": {"state": "Accepted"}, "b": {"state": "Rejected", "reason": "no such upstream"}}},
            "Progressing",
            "b: Rejected: no such upstream",
        ),
        (encode_status(ACCEPTED), "Progressing", "Proxy.a.b: Warning"),
        ({"state": "Running"}, "Ready", ""),
        ({"state": 2, "ready": True}, "Ready", ""),
        ({"statuses": {"a": {"state": "Running"}}}, "Ready", ""),
    ],
)
def test_health_reads_these_statuses_and_no_others_as_such(status, state, reason):
    assert judge(widget("example.com") | {"status": status}) == (state, reason)


@pytest.mark.parametrize(
    ("ready", "entry", "state"), [("True", "Rejected", "Ready"), ("False", "Accepted", "Progressing")]
)
def test_an_install_goes_by_its_ready_condition(ready, entry, state):
    status = {"conditions": [{"type": "Ready", "status": ready}], "statuses": {"trial": {"state": entry}}}
    assert judge(thing("moorage.dev/v1alpha1", "Install", "shop", status=status)).state == state
