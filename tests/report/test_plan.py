import pytest
from markdown_it import MarkdownIt

from moorage import Action, Change, State
from moorage.report.diff import rows
from moorage.report.document import result_document
from moorage.report.markdown import plan_markdown
from moorage.report.plan import plan_lines
from tests.report.results import HOSTILE, outcome, result, text

NEW = outcome("new", State.MISSING, changes=(Change("", None, {"kind": "Deployment", "spec": {"replicas": 1}}),))
EDITED = outcome("web", State.WAITING_FOR_UPGRADE, Action.UPDATE, changes=(Change("spec.replicas", 5, 0, "kubectl"),))
KEPT = outcome("db", action=Action.KEEP, reason="it is marked to be kept")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param("1", 1, ['~ a: "1" → 1'], id="a change of type shows"),
        pytest.param(None, False, ["+ a: false"], id="added"),
        pytest.param("", None, ['- a: ""'], id="removed"),
        pytest.param(None, {}, ["+ a: {}"], id="an empty mapping"),
        pytest.param(["x", "y"], ["x"], ["~ a:", "  - x", "- - y"], id="a list"),
        pytest.param("x\n", "x", ["~ a:", "- x", "- ", '+ "x"'], id="text that lost its last newline"),
        pytest.param("p" * 70, "q", ["~ a:", f'- "{"p" * 70}"', '+ "q"'], id="too long for one row"),
        pytest.param("-- a\n@@\n", "++ b\n@@\n", ["~ a:", "- -- a", "+ ++ b", "  @@"], id="text like a diff"),
        pytest.param("x\ny\n", "x\ny", ["~ a:", "  x", "  y", "- "], id="only the last newline differs"),
        pytest.param(None, "x\n", ["+ a:", "+ x"], id="added text"),
    ],
)
def test_a_change_as_rows(before, after, expected):
    assert [f"{row.sign} {row.text}" for row in rows(Change("a", before, after))] == expected


def test_a_change_that_is_wholly_hidden_says_so():
    masked = "user: shop\npassword: (hidden)\n"
    assert [row.text for row in rows(Change("a", masked, masked))] == ["a:", "only a hidden value differs"]


def test_long_text_shows_only_the_lines_around_its_changes():
    before = "\n".join(f"line {n}" for n in range(100))
    after = before.replace("line 20", "twenty").replace("line 80", "eighty")
    shown = [row.text for row in rows(Change("data.conf", before, after))]
    assert shown[:8] == ["data.conf:", "line 18", "line 19", "line 20", "twenty", "line 21", "line 22", "⋯"]
    assert len(shown) == 14


def test_a_plan_is_compact_for_new_objects_and_silent_on_unchanged_ones():
    plan = result(KEPT, EDITED, outcome("same", action=Action.UNCHANGED), NEW, command="plan", notes=("minikube",))
    assert text(plan_lines(plan)) == (
        "+ Deployment shop/new\n\n"
        "~ Deployment shop/web\n    ~ spec.replicas: 5 (set by kubectl) → 0\n\n"
        "= Deployment shop/db is kept\n    it is marked to be kept\n\n"
        "note: minikube\n"
        "Plan for shop in namespace shop: 1 to create, 1 to update, 1 to keep, 1 unchanged\n"
    )
    assert "    +   replicas: 1\n" in text(plan_lines(plan, full=True))


def test_many_new_objects_are_also_summed_up_by_namespace():
    plan = result(*(outcome(f"w{n}") for n in range(50)), command="plan")
    assert text(plan_lines(plan)).splitlines()[-3] == "+ 50 in shop: 50 Deployment"


def test_a_note_on_many_new_objects_is_said_once():
    plan = result(*(outcome(f"w{n}", notes=("not checked yet",)) for n in range(9)), command="plan")
    assert text(plan_lines(plan)).count("not checked yet") == 1


def test_json_leaves_out_what_does_not_apply_but_not_a_zero():
    identity = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web"}
    expected = identity | {"action": "update", "state": "WaitingForUpgrade"}
    change = {"path": "spec.replicas", "before": 5, "after": 0, "manager": "kubectl"}
    assert result_document(result(EDITED)) == {
        "release": "shop",
        "namespace": "shop",
        "revision": 4,
        "objects": [expected],
    }
    assert result_document(result(EDITED, command="plan"))["objects"] == [expected | {"changes": [change]}]


def test_markdown_keeps_all_text_from_manifests_inside_code():
    nasty = f"marker {HOSTILE} ` @team\n```\n# marker"
    changed = outcome(nasty, action=Action.UPDATE, notes=(nasty,), changes=(Change(nasty, "a\nb", nasty, nasty),))
    tokens = MarkdownIt().parse(plan_markdown(result(changed, command="plan", warnings=(nasty,), notes=(nasty,))))
    leaves = [leaf for token in tokens for leaf in token.children or [token]]
    assert {leaf.type for leaf in leaves if "marker" in leaf.content} == {"code_inline", "fence"}


def test_markdown_fits_a_comment_and_drops_new_objects_before_changes():
    plan = result(*(outcome(f"{'w' * 50}{n}") for n in range(3000)), EDITED, command="plan")
    comment = plan_markdown(plan)
    assert len(comment) < 65_536
    assert "!   spec.replicas: 5 (set by kubectl) → 0" in comment
    assert "3,000 to create" in comment
    assert "Left out to fit a comment" in comment


def test_markdown_says_when_nothing_would_change():
    assert "No changes: 1 unchanged" in plan_markdown(result(outcome("web", action=Action.UNCHANGED), command="plan"))
