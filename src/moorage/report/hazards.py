"""What in a plan can hurt, for a reviewer to read first."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from moorage.engine.plan.outcomes import is_unchecked
from moorage.engine.results import Action, Outcome, Result
from moorage.health.state import State
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, dig
from moorage.report import rights
from moorage.report.words import some

_ROLLING = (kinds.DEPLOYMENT, kinds.STATEFUL_SET, kinds.DAEMON_SET)
_IMAGE = re.compile(r"spec\.(?!.*\.(labels|annotations)\b)(.*\.)?image(Name)?(\.(repository|tag|digest))?")
_DIGEST_TAIL = re.compile(r"(?<=@sha256:[0-9a-f]{12})[0-9a-f]{52}")
_OF_PODS = re.compile(r"spec\.template\.(?:metadata|spec)\.(?:\w*[cC]ontainers\[[^]]*\]\.)?(\w+)")
_VERSION = re.compile(r"spec\.versions(\[name=([^]]+)\])?(\.served)?")
_FIELD = re.compile(r"spec\.versions\[name=[^]]+\]\.schema\.openAPIV3Schema(\.properties\..+)\.type")
_UNTYPED = re.compile(r"(.+\.)x-kubernetes-(preserve-unknown-fields|int-or-string)")
_SCHEMA_WORDS = re.compile(r"\.(properties|items|additionalProperties)\b")

Finder = Callable[[Outcome, Json], Iterator[str]]


class Item(NamedTuple):
    """What happens, and to which objects of which releases."""

    what: str  # empty where the heading says it all
    objects: list[tuple[str, Ref]]

    @property
    def names(self) -> list[str]:
        """The objects' names. If all have one kind, only the first name has it."""
        first, *others = refs = [ref for _, ref in self.objects]
        kind = f"{first.kind} " if len({ref.kind for ref in refs}) == 1 else ""
        return [str(first), *(str(ref).removeprefix(kind) for ref in others)]


def hazards(plans: Sequence[Result]) -> dict[str, list[Item]]:
    """The hazards by heading, the worst first. Objects to which the same happens are one item."""
    found = {heading: defaultdict[tuple[str, str], list[tuple[str, Outcome]]](list) for heading in _FINDERS}
    for plan in plans:
        for outcome in (o for o in plan.objects if o.action and o.action.writes):
            node = plan.graph.nodes.get(outcome.ref) if plan.graph else None
            defined = node.definition.body if node and node.definition else {}
            is_untried = plan.command != "plan" and not (outcome.runs or outcome.settled)
            for heading, find in _FINDERS.items():
                if outcome.temporary and heading in _LASTING:
                    continue
                for what in dict.fromkeys(find(outcome, defined)):
                    # Deletions are listed by kind, so that no claim is hidden behind ConfigMaps.
                    kind = outcome.ref.kind if heading in (DELETES, REPLACES) else ""
                    hook = " (a hook)" if outcome.hook and heading != HOOKS else ""
                    marked = f"{what}{hook}{' (not attempted)' if is_untried else ''}".lstrip()
                    found[heading][marked, kind].append((plan.release, outcome))
    return {
        heading: [
            Item(what, [(release, outcome.ref) for release, outcome in members])
            for (what, _), members in sorted(items.items(), key=lambda item: _rank(item[1][0][1]))
        ]
        for heading, items in found.items()
        if items
    }


def _rank(outcome: Outcome) -> tuple[bool, bool, bool]:
    group_kind, gains = outcome.ref.group_kind, rights.widened(outcome)
    is_grave = group_kind in (*kinds.CONTAINERS, *kinds.VOLUMES) or any(gain.is_grave for gain in gains)
    return not is_grave, group_kind not in kinds.POD_TEMPLATES, bool(gains) and outcome.action is Action.CREATE


def _refused(outcome: Outcome, defined: Json) -> Iterator[str]:
    """The server's answer to a dry-run. An object that failed in a real run has times, and is no refusal."""
    if outcome.state is State.FAILED and outcome.finished is None and not outcome.runs:
        yield outcome.reason


def _removals(action: Action) -> Finder:
    def find(outcome: Outcome, defined: Json) -> Iterator[str]:
        if outcome.action is action:
            yield "; ".join(text for text in outcome.notes if not is_unchecked(text))

    return find


def _images(outcome: Outcome, defined: Json) -> Iterator[str]:
    """Each new image, with the part of the old one that differs. Whole digests would drown the tags."""
    if outcome.ref.group_kind == kinds.CRD:
        return
    for change in outcome.changes:
        old, new = (dict(_images_in(change.path, side)) for side in (change.before, change.after))
        for place, image in new.items():
            if (was := old.get(place)) is None:
                yield _DIGEST_TAIL.sub("…", f"{image} (added)")
            elif was != image:
                repository = image.partition("@")[0].rpartition(":")[0]
                yield _DIGEST_TAIL.sub("…", f"{image} (was {was.removeprefix(f'{repository}:')})")


def _images_in(path: str, value: Any) -> Iterator[tuple[str, str]]:
    """The images in a changed value. A reordered list or an added container is one change with images inside."""
    if isinstance(value, str) and _IMAGE.fullmatch(path):
        yield path, value
    elif isinstance(value, dict | list) and path.startswith("spec"):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _images_in(f"{path}.{dig(inner, 'name') or key if isinstance(key, int) else key}", inner)


def _stops(outcome: Outcome, defined: Json) -> Iterator[str]:
    if any(change.path == "spec.replicas" and change.after == 0 for change in outcome.changes):
        yield ""


def _restarts(outcome: Outcome, defined: Json) -> Iterator[str]:
    """Reports that a workload's pods restart, with the most significant of the fields that cause it."""
    if outcome.action is not Action.UPDATE or outcome.ref.group_kind not in _ROLLING:
        return
    fields = {found[1] for change in outcome.changes if (found := _OF_PODS.match(change.path))}
    if fields and not outcome.keeps_pods:
        yield f"changed {', '.join(sorted(fields & {'image'} or fields - {'labels'} or fields))}"


def _is_rerun(outcome: Outcome) -> bool:
    """Whether a hook is made again. A plan does not compare it with the old one, so any of its rights may be new."""
    return bool(outcome.hook) and outcome.action is Action.REPLACE


def _gains(outcome: Outcome, defined: Json) -> str:
    gains = rights.granted(outcome.ref, defined) if _is_rerun(outcome) else rights.widened(outcome)
    texts = [gain.text for gain in gains]
    return "; ".join([*texts[:3], "…"] if len(texts) > 3 else texts)


def _rights(outcome: Outcome, defined: Json) -> Iterator[str]:
    if gains := _gains(outcome, defined):
        lead = "new: " if outcome.action is Action.CREATE else "perhaps as before: " if _is_rerun(outcome) else ""
        yield lead + gains


def _temporary(outcome: Outcome, defined: Json) -> Iterator[str]:
    """A temporary hook's rights end with the run, but its pods can use them until then, so they are still named."""
    if not outcome.temporary:
        return
    if outcome.action is Action.DELETE:
        yield "no longer defined"
    else:
        yield f"during the run: {gains}" if (gains := _gains(outcome, defined)) else ""


def _removed_apis(outcome: Outcome, defined: Json) -> Iterator[str]:
    if outcome.ref.group_kind != kinds.CRD:
        return
    fields = dict[str, None]()
    # A field that becomes free-form loses its type and its own fields, but still takes what it took.
    freed = tuple(found[1] for each in outcome.changes if each.after and (found := _UNTYPED.fullmatch(each.path)))
    for change in outcome.changes:
        if (found := _VERSION.fullmatch(change.path)) and found[2]:
            if change.before and not change.after:
                yield f"version {found[2]}"
        elif found:
            yield from (f"version {name}" for name in sorted(_served(change.before) - _served(change.after)))
        elif change.after is None and not change.path.startswith(freed) and (found := _FIELD.fullmatch(change.path)):
            fields[_SCHEMA_WORDS.sub("", found[1]).lstrip(".")] = None
    outermost = [field for field in fields if field.rpartition(".")[0] not in fields]
    if outermost:
        yield f"{'fields' if len(outermost) > 1 else 'field'} {some(outermost, 2)}"


def _served(versions: Any) -> set[str]:
    return {str(each.get("name")) for each in versions or () if isinstance(each, dict) and each.get("served")}


DELETES, REPLACES, STOPS = "Deletes", "Deletes and creates again", "Scales to zero"
WIDENS, HOOKS = "Widens RBAC", "Temporary hooks"
_LASTING = (DELETES, REPLACES, WIDENS)  # these headings are untrue of an object that exists only during a run
_FINDERS: dict[str, Finder] = {
    "The server would refuse": _refused,
    DELETES: _removals(Action.DELETE),
    REPLACES: _removals(Action.REPLACE),
    STOPS: _stops,
    "Changes images": _images,
    "Restarts pods": _restarts,
    WIDENS: _rights,
    "Removes from CRDs": _removed_apis,
    HOOKS: _temporary,
}
HEADINGS = tuple(_FINDERS)
GRAVE = HEADINGS[: HEADINGS.index(STOPS) + 1]  # these lose something, or fail the run
