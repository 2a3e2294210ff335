import sys

import msgspec
import pytest

from moorage import HealthRule, InputError
from moorage.health.judge import judge
from moorage.health.rules import check_expression
from tests.builders import thing, widget, workload

RULE = HealthRule("example.com/v2", "Widget", "status.n >= 1", in_progress="status.busy", failed="status.n > 5")


@pytest.mark.parametrize(
    ("status", "state", "reason"),
    [
        ({"busy": False, "n": 1, "phase": "Failed"}, "Ready", ""),
        ({"busy": False, "n": 9}, "Failed", "failed because status.n > 5"),
        ({"busy": True, "n": 9}, "Progressing", "in progress while status.busy"),
        ({"busy": False, "n": 0, "phase": "Ready"}, "Progressing", "waiting until status.n >= 1"),
        ({"busy": False}, "Progressing", "no field 'n' yet, for status.n > 5"),
        ({"busy": "yes"}, "Progressing", "status.busy gives neither true nor false"),
    ],
)
def test_a_rule_wins_and_its_expressions_are_tried_in_order(status, state, reason):
    assert judge(widget("example.com") | {"status": status}, rules=[RULE]) == (state, reason)


def test_a_rule_waits_for_a_status():
    assert judge(widget("example.com"), rules=[RULE]) == ("Progressing", "no status yet, for status.busy")


def test_a_rule_waits_for_the_current_generation():
    obj = widget("example.com") | {"metadata": {"generation": 2}, "status": {"observedGeneration": 1, "n": 9}}
    assert "generation 2" in judge(obj, rules=[RULE]).reason


def test_a_rule_leaves_other_groups_alone():
    assert judge(widget("example.org"), rules=[RULE]).state == "Unreported"


def test_ready_when_wins_over_rules_and_built_in_kinds():
    never = HealthRule("apps/v1", "Deployment", "false")
    assert judge(workload("web"), rules=[never], ready_when="metadata.name == 'web'").state == "Ready"


def test_rules_have_the_shape_of_flux():
    current = "status.conditions.filter(e, e.type == 'Up').all(e, e.status == 'True')"
    written = {"apiVersion": "example.com/v1", "kind": "Widget", "inProgress": "false", "current": current}
    obj = widget("example.com") | {"status": {"conditions": [{"type": "Up", "status": "True"}]}}
    assert judge(obj, rules=[msgspec.convert(written, HealthRule)]).state == "Ready"


@pytest.mark.parametrize("expression", ["int(data.key) > 0", "data[data.key] == ''", "data.key < 1"])
def test_a_faulty_expression_never_quotes_a_secret(expression):
    health = judge(thing("v1", "Secret", "s", data={"key": "aHVudGVyMg=="}), ready_when=expression)
    assert health.state == "Progressing"
    assert "aHVudGVyMg" not in health.reason


def test_bad_syntax_is_named():
    with pytest.raises(InputError, match=r"'status.n >' is not valid CEL: 1:11: Syntax error"):
        check_expression("status.n >")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel", None)
    with pytest.raises(InputError, match=r'pip install "\.\[cel\]"'):
        check_expression("never.compiled.before")
