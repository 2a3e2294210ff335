import pytest

from moorage.health.families import _KNOWN, known_kind
from moorage.health.judge import judge
from moorage.health.state import State
from moorage.sandbox.node.permissive.statuses import ready_status
from tests.builders import thing


def reported(group, kind, schema, **spec):
    obj = thing(f"{group}/v1", kind, "a", spec=spec)
    obj["metadata"]["generation"] = 3
    return obj | {"status": ready_status(obj, known_kind((group, kind), spec), schema, 3)}


def fields(*required, **properties):
    return {"type": "object", "required": list(required), "properties": properties}


@pytest.mark.parametrize(("group", "kind"), [key for key, known in _KNOWN.items() if known.reports])
def test_every_kind_that_reports_is_judged_ready(group, kind):
    assert judge(reported(f"any{group}" if group[0] == "." else group, kind, {})).state is State.READY


def test_it_has_what_the_schema_requires_in_the_types_that_it_wants():
    schema = fields(
        *("paused", "replicas", "mode", "inner"),
        paused={"type": "boolean"},
        replicas={"type": "integer", "minimum": 1},
        mode={"type": "string", "enum": ["one", "two"]},
        inner=fields("names", names={"type": "array"}),
        observedGeneration={"type": "string"},
        conditions={"type": "array", "items": fields("severity", severity={"type": "string"})},
    )
    status = reported("monitoring.coreos.com", "Prometheus", schema)["status"]
    conditions = [(each["type"], each["severity"]) for each in status.pop("conditions")]
    assert conditions == [("Reconciled", ""), ("Available", "")]
    assert status == {"paused": False, "replicas": 1, "mode": "one", "inner": {"names": []}, "observedGeneration": "3"}


def test_a_phase_is_one_that_the_schema_allows():
    schema = fields(state={"type": "string", "enum": ["pending", "invalid", "valid"]})
    assert reported("acme.cert-manager.io", "Order", schema)["status"]["state"] == "valid"


def test_a_route_is_accepted_by_each_parent():
    parents = [{"name": "a"}, {"name": "b"}]
    route = reported("gateway.networking.k8s.io", "HTTPRoute", fields(parents={"type": "array"}), parentRefs=parents)
    assert [each["parentRef"] for each in route["status"]["parents"]] == parents
    assert judge(route).state is State.READY
