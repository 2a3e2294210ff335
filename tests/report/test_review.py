"""What a reviewer reads: hazards first, repeats once, and no more than a comment holds."""

from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from msgspec import structs

from moorage import Action, Change, Graph, Outcome, Ref, State
from moorage.engine.commands.compare import compared
from moorage.engine.plan.outcomes import as_changed_to, unchecked_note
from moorage.engine.ssa.diff import changes
from moorage.graph.model import Node
from moorage.manifest.definition import Definition, Origin
from moorage.report.hazards import hazards
from moorage.report.markdown import plan_markdown
from moorage.report.plan import plan_lines
from moorage.report.project import result_lines
from tests.builders import thing
from tests.report.results import HOSTILE, image, outcome, project, release, result, text, updated

LABEL = Change("metadata.labels.version", "v1", "v2")
RBAC = "rbac.authorization.k8s.io/v1"


def plan(*objects, **fields):
    return result(*objects, command="plan", **fields)


def plan_for(before, after):
    """With the engine's own diff."""
    ref, changed = Ref.of(after), changes(before, after) if before else (Change("", None, after),)
    step = Outcome(ref, "v1", State.MISSING, action=Action.UPDATE if before else Action.CREATE, changes=changed)
    step = as_changed_to(step, after)
    return plan(step, graph=Graph({ref: Node(ref, Definition.of(after, Origin("app.yaml", 1)))}, ()))


def found(each):
    return {heading: [item.what for item in items] for heading, items in hazards([each]).items()}


def test_what_can_hurt_comes_first_and_the_worst_of_it_before_the_rest():
    claim = Outcome(Ref("", "PersistentVolumeClaim", "shop", "data"), "v1", State.READY, action=Action.DELETE)
    comment = plan_markdown(
        plan(
            *(updated(f"c{n}", LABEL) for n in range(60)),
            updated("web", LABEL, image("web", "registry:5000/app:1", "registry:5000/app:2")),
            updated("idle", Change("spec.replicas", 2, 0)),
            *(outcome(f"old{n}", action=Action.DELETE) for n in range(7)),
            claim,
            outcome("db", action=Action.REPLACE, notes=("spec.selector is immutable",)),
            outcome("held", State.FAILED, Action.DELETE, reason="denied by a webhook"),
        )
    )
    assert [line for line in comment.partition("<details")[0].splitlines()[3:] if line] == [
        "**The server would refuse**",
        "- `Deployment shop/held`: `denied by a webhook`",
        "**Deletes**",
        "- `PersistentVolumeClaim shop/data`",
        "- `Deployment shop/old0`, `shop/old1`, `shop/old2`, `shop/old3`, `shop/old4` and 3 more",
        "**Deletes and creates again**",
        "- `Deployment shop/db`: `spec.selector is immutable`",
        "**Scales to zero**",
        "- `Deployment shop/idle`",
        "**Changes images**",
        "- `Deployment shop/web`: `registry:5000/app:2 (was 1)`",
        "**Restarts pods**",
        "- `Deployment shop/web`: `changed image`",
    ]
    assert comment.count("labels.version") == 1
    assert all(name in comment for name in ("shop/old6", "shop/c59"))


def deployment(*containers, **spec):
    pods = {"spec": {"containers": [{"name": name, "image": each} for name, each in containers]}}
    return thing("apps/v1", "Deployment", "web", spec={"template": pods, **spec})


A, B = ("a", "a:1"), ("b", "b:1")


@pytest.mark.parametrize(
    ("after", "images", "restarts"),
    [
        pytest.param(deployment(A, B, replicas=3), [], False, id="scaled"),
        pytest.param(deployment(B, A), [], True, id="reordered"),
        pytest.param(deployment(B, ("a", "c:2")), ["c:2 (was a:1)"], True, id="reordered and changed"),
        pytest.param(deployment(A, B, ("c", "c:1")), ["c:1 (added)"], True, id="a sidecar"),
        pytest.param(deployment(A, ("b", "b:2"), paused=True), ["b:2 (was 1)"], False, id="paused"),
        pytest.param(deployment(B, A, updateStrategy={"type": "OnDelete"}), [], False, id="on delete"),
        pytest.param(deployment(B, A, replicas=0), [], False, id="no replicas"),
    ],
)
def test_images_and_restarts(after, images, restarts):
    without_a_cluster = plan(compared(Definition.of(deployment(A, B)), Definition.of(after)))
    for said in map(found, (plan_for(deployment(A, B), after), without_a_cluster)):
        assert (said.get("Changes images", []), "Restarts pods" in said) == (images, restarts)


def role(*rules):
    def rule(verbs, resources, names=""):
        limit = {"resourceNames": names.split()} if names else {}
        return {"apiGroups": [""], "verbs": verbs.split(), "resources": resources.split(), **limit}

    return thing(RBAC, "Role", "r", rules=[rule(*each.split("|")) for each in rules])


def binding(*users):
    subjects = [{"kind": "User", "name": name} for name in users]
    return thing(RBAC, "RoleBinding", "b", roleRef={"kind": "ClusterRole", "name": "admin"}, subjects=subjects)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param(role("get|pods"), role("get|pods", "list get|secrets"), "get, list on secrets", id="a new rule"),
        pytest.param(role("get|pods"), role("get delete|pods"), "delete on pods", id="a verb"),
        pytest.param(role("get|pods"), role("*|pods"), "* on pods", id="a wildcard"),
        pytest.param(role("get|pods|a"), role("get|pods"), "get on pods", id="any name"),
        pytest.param(role("get|pods"), role("get|pods|a"), None, id="one name"),
        pytest.param(role("*|pods"), role("get list|pods"), None, id="narrower than a wildcard"),
        pytest.param(role("get|pods", "list|nodes"), role("list|nodes", "get|pods"), None, id="reordered"),
        pytest.param(role("get|pods nodes"), role("get|nodes", "get|pods"), None, id="split"),
        pytest.param(None, role("get|pods"), "new: get on pods", id="a new role"),
        pytest.param(None, binding("ann"), "new: gives ClusterRole admin to User ann", id="a new binding"),
        pytest.param(binding("ann"), binding("ann", "bo"), "also binds User bo", id="a new subject"),
        pytest.param(binding("ann", "bo"), binding("bo"), None, id="fewer subjects"),
    ],
)
def test_only_wider_rights_are_a_hazard(before, after, expected):
    assert found(plan_for(before, after)) == ({"Widens RBAC": [expected]} if expected else {})


def test_without_its_rules_a_role_s_rights_are_told_from_the_changes_and_never_from_the_graph():
    widened = plan_for(role("get|hunter2"), role("get delete|hunter2"))
    comment = plan_markdown(replace(widened, objects=(structs.replace(widened.objects[0], rules=()),)))
    assert "rules[0].verbs gains delete" in comment
    assert "hunter2" not in comment


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param(
            role("get list|a b c"),
            role("get list|a b c d e f g"),
            ["+ now allows get, list on d, e, f, g"],
            id="more resources, far from their verbs",
        ),
        pytest.param(
            role("get|pods", "get|nodes"),
            role("get|pods", "delete|nodes"),
            ["+ now allows delete on nodes", "- no longer allows get on nodes"],
            id="another verb",
        ),
        pytest.param(role("get|pods"), role(), ["- no longer allows get on pods"], id="no rule is left"),
        pytest.param(role("get|a b"), role("get|b", "get|a"), ["allows the same as before"], id="split"),
    ],
)
def test_a_role_s_diff_says_what_is_newly_allowed(before, after, expected):
    [one] = plan_for(before, after).objects
    alike = plan(*(structs.replace(one, ref=one.ref._replace(name=f"r{n}")) for n in range(5)))
    for shown in text(plan_lines(alike)), plan_markdown(alike):
        assert [" ".join(line.split()) for line in shown.splitlines() if " allows " in line] == expected * 5


def test_an_image_s_digest_is_short_among_the_hazards_and_whole_in_the_diff():
    upgrade = plan(updated("web", image("web", f"app:1@sha256:{'a' * 64}", f"app:2@sha256:{'b' * 64}")))
    assert found(upgrade)["Changes images"] == ["app:2@sha256:bbbbbbbbbbbb… (was 1@sha256:aaaaaaaaaaaa…)"]
    assert "b" * 64 in plan_markdown(upgrade)


def diffed(*pairs):
    def defined(body):
        return body and Definition.of(body, Origin("app.yaml", 1))

    return plan(*(compared(defined(before), defined(after)) for before, after in pairs))


def as_hook(body, policy="hook-succeeded"):
    markers = {"helm.sh/hook": "post-upgrade,pre-upgrade", "helm.sh/hook-delete-policy": policy}
    return body | {"metadata": body["metadata"] | {"annotations": markers}}


def test_temporary_hooks_are_marked_and_are_neither_new_objects_nor_wider_rights():
    job, gone = (as_hook(thing("batch/v1", "Job", name)) for name in ("patch", "gone"))
    upgrade = diffed((None, as_hook(role("get|secrets"))), (None, job), (gone, None))
    assert found(upgrade) == {"Temporary hooks": ["during the run: get on secrets", "", "no longer defined"]}
    assert upgrade.objects[0].hook == ("pre-upgrade", "post-upgrade")
    for shown in text(plan_lines(upgrade)), plan_markdown(upgrade):
        assert "3 temporary hooks" in shown and shown.count("[temporary hook]") == 3
        assert "to create" not in shown and "to delete" not in shown


def test_a_hook_that_stays_or_an_object_that_was_no_hook_still_widens_rights():
    stays = diffed((None, as_hook(role("get|secrets"), "before-hook-creation")))
    assert found(stays) == {"Widens RBAC": ["new: get on secrets (a hook)"]}
    assert "1 to create" in plan_markdown(stays) and "[hook]" in plan_markdown(stays)
    assert found(diffed((role("get|pods"), as_hook(role("*|pods"))))) == {"Widens RBAC": ["* on pods"]}


def test_a_hook_that_is_made_again_has_no_diff_and_so_tells_all_its_rights():
    again = plan_for(None, role("*|secrets"))
    lasting = structs.replace(again.objects[0], action=Action.REPLACE, changes=(), hook=("pre-upgrade",))
    assert found(replace(again, objects=(lasting,)))["Widens RBAC"] == ["perhaps as before: * on secrets (a hook)"]
    left_over = structs.replace(lasting, temporary=True)
    assert found(replace(again, objects=(left_over,))) == {"Temporary hooks": ["during the run: * on secrets"]}


def test_a_crd_s_lost_versions_and_fields_are_named_and_a_long_schema_diff_is_counted():
    def crd(versions, **fields):
        schema = {"openAPIV3Schema": {"properties": {"spec": {"properties": fields}}}}
        spec = {"versions": [{"name": name, "served": True, "schema": schema} for name in versions]}
        return thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.a.io", spec=spec)

    nested = {"type": "object", "properties": {"inner": {"type": "string"}}}
    upgrade = plan_for(crd(["v1", "v2"], size=nested), crd(["v2"], **{f"f{n}": {"type": "string"} for n in range(20)}))
    assert found(upgrade) == {"Removes from CRDs": ["version v1", "field spec.size"]}
    assert "schema: 20 new fields, 2 removed fields" in plan_markdown(upgrade)
    assert "f19" in plan_markdown(upgrade, full=True)
    free = {"x-kubernetes-preserve-unknown-fields": True}
    assert found(plan_for(crd(["v1"], size=nested, sizes=nested), crd(["v1"], size=free))) == {
        "Removes from CRDs": ["field spec.sizes"]
    }


def test_the_terminal_says_a_repeated_change_once_unless_full():
    versions = [updated(f"c{n}", replace(LABEL, after="v2" if n else "v3")) for n in range(7)]
    images = [updated(f"w{n}", image(f"w{n}", "a:1", "a:2"), Change("spec.replicas", 1, n + 2)) for n in range(4)]
    assert text(plan_lines(plan(*versions, *images))).splitlines()[:10] == [
        "~ 7 objects: 7 Deployment",
        "    ~ metadata.labels.version:",
        '        ~ "v1" → "v2" on 6',
        '        ~ "v1" → "v3" on Deployment shop/c0',
        "~ 4 objects: Deployment shop/w0, Deployment shop/w1, Deployment shop/w2, Deployment shop/w3",
        '    ~ spec.template.spec.containers[name=…].image: "a:1" → "a:2"',
        "  --full shows these object by object",
        "",
        "~ Deployment shop/w0",
        "    ~ spec.replicas: 1 → 2",
    ]
    assert text(plan_lines(plan(*versions), full=True)).count("labels.version") == 7


def test_a_project_says_once_what_its_releases_share():
    def each(n):
        return release(
            f"r{n}", updated(f"w{n}", LABEL, notes=(unchecked_note(f"no right to patch w{n}"),)), notes=("kind",)
        )

    whole = project(*map(each, range(9)), command="plan")
    for shown in text(result_lines(whole)), plan_markdown(whole):
        assert [shown.count(words) for words in ("labels.version", "not checked by the server", ": kind")] == [1, 1, 1]
        assert "9 objects: not checked by the server: no right to patch w0 (and 8 other messages" in shown
        assert "r8" in shown


def test_a_cluster_with_the_changes_of_another_only_says_so():
    same = (release("web", updated("web", image("web", "a:1", "a:2")), on=on) for on in ("eu", "us"))
    comment = plan_markdown(project(*same, command="plan"))
    assert (comment.count("**Changes images**"), comment.count("The same changes as on `eu`.")) == (1, 1)


@pytest.mark.parametrize(("clusters", "releases", "full"), [(1, 1, True), (1, 30, False), (30, 1, False)])
def test_any_plan_fits_a_comment_stays_text_and_says_what_was_left_out(clusters, releases, full):
    def each(cluster, number):
        odd = f"marker{cluster}-{number} {HOSTILE}{'語`' * 250}"
        big = Change("data.big", None, f"{odd}\n" * (120 // clusters // releases))
        objects = updated(odd, image(odd, "a:1", odd), big), outcome(f"old{number}", action=Action.DELETE)
        return release(odd, *objects, on=f"c{cluster}", warnings=(odd,))

    whole = project(*(each(c, n) for c in range(clusters) for n in range(releases)), command="plan")
    comment = plan_markdown(whole, full=full)
    assert len(comment.encode()) < 65_536
    assert comment.splitlines()[-1].startswith("Left out to fit a comment")
    assert "**Deletes**" in comment
    assert comment.count("<details") == comment.count("</details>")
    leaves = [leaf for token in MarkdownIt().parse(comment) for leaf in token.children or [token]]
    assert {leaf.type for leaf in leaves if "marker" in leaf.content} <= {"code_inline", "fence"}
