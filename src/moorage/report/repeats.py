"""The changes and notes that many objects share, so that each is shown once."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from moorage.engine.plan.outcomes import is_unchecked
from moorage.engine.results import Action, Change, Outcome, Result
from moorage.health.state import State
from moorage.manifest.definition import Ref
from moorage.report.diff import Row, inline, is_block, rows
from moorage.report.rights import is_of_rules
from moorage.report.words import counted, main_kinds, some

FEW = 3  # up to this many objects each show their own changes and notes
MOST_NAMES = 6

_CONTAINER = re.compile(r"(?<=ontainers\[name=)[^]]+")
_LABEL = re.compile(r"\b(?:metadata|podMetadata)\.((?:labels|annotations)[.\[].*)")

_Member = tuple[str, Ref]  # a release, and an object of it


class Repeat(NamedTuple):
    members: tuple[_Member, ...]
    rows: list[Row]

    def title(self, *, in_project: bool) -> str:
        refs, releases = [ref for _, ref in self.members], list(dict.fromkeys(name for name, _ in self.members))
        where = f" in {'release' if len(releases) == 1 else 'releases'} {some(releases, 3)}" if in_project else ""
        which = main_kinds(refs) if len(refs) > MOST_NAMES else some(refs, MOST_NAMES)
        return f"{counted(len(refs), 'object')}{where}: {which}"


class Folded(NamedTuple):
    repeats: list[Repeat]  # on most objects first
    plans: list[Result]  # without the repeated changes and notes
    only_repeats: list[_Member]  # the objects that have only repeated changes


def fold(plans: Sequence[Result], *, full: bool = False) -> Folded:
    """Folds the repeats in one cluster's plans. Only updates are folded, so any other action shows by name."""
    found = defaultdict[str, list[tuple[_Member, Change]]](list)
    updates = [(plan.release, o) for plan in plans for o in plan.objects if _is_plain_update(o) and not full]
    for release, outcome in updates:
        # What a role newly allows can be told only from all the changes to its rules together.
        for change in (each for each in outcome.changes if not is_of_rules(outcome, each)):
            found[_repeat_key(change)].append(((release, outcome.ref), change))
    together, shown = defaultdict[tuple[_Member, ...], list[Row]](list), set[int]()
    labels = Counter(label_in(change.path) for alike in found.values() for _, change in alike)
    for alike in found.values():
        members, label = tuple(dict.fromkeys(member for member, _ in alike)), label_in(alike[0][1].path)
        # A label that changes on many objects is no news on the pods of a few of them.
        if len(members) > FEW or (label and labels[label] > FEW and len(members) > 1):
            together[members] += _rows(alike)
            shown.update(id(change) for _, change in alike)
    shared, rest, only_repeats = shared_notes(o for plan in plans for o in plan.objects), [], []
    for plan in plans:
        objects = []
        for outcome in plan.objects:
            changes = tuple(c for c in outcome.changes if id(c) not in shown or not _is_plain_update(outcome))
            notes = tuple(text for text in outcome.notes if text not in shared)
            if outcome.changes and not (changes or notes):
                only_repeats.append((plan.release, outcome.ref))
            else:
                objects.append(structs.replace(outcome, changes=changes, notes=notes))
        rest.append(replace(plan, objects=tuple(objects)))
    return Folded(sorted(map(Repeat._make, together.items()), key=lambda each: -len(each.members)), rest, only_repeats)


def shared_notes(objects: Iterable[Outcome]) -> dict[str, str]:
    """Each note that many objects have, with the words that say it once for them all."""
    holders = defaultdict[str, list[Outcome]](list)
    for outcome in objects:
        for text in outcome.notes:
            if is_unchecked(text) or outcome.action in (Action.CREATE, Action.UPDATE):
                holders[text].append(outcome)
    shown = {text: f"{_subject(each)}: {text}" for text, each in holders.items() if len(each) > FEW}
    # The server's words name the object, so these may all differ.
    reasons = Counter({text: len(each) for text, each in holders.items() if is_unchecked(text)})
    if reasons.total() > 1:
        ((commonest, _),) = reasons.most_common(1)
        others = f" (and {counted(len(reasons) - 1, 'other message')}: see -o json)" if len(reasons) > 1 else ""
        shown |= dict.fromkeys(
            reasons, f"{_subject([o for text in reasons for o in holders[text]])}: {commonest}{others}"
        )
    return shown


def notes_said_once(objects: Iterable[Outcome]) -> list[str]:
    return list(dict.fromkeys(shared_notes(objects).values()))


def _subject(objects: list[Outcome]) -> str:
    if len(objects) <= FEW:
        return some([outcome.ref for outcome in objects])
    return counted(len(objects), "new object" if all(o.action is Action.CREATE for o in objects) else "object")


def _is_plain_update(outcome: Outcome) -> bool:
    return outcome.action is Action.UPDATE and outcome.state is not State.FAILED and not outcome.temporary


def label_in(path: str) -> str:
    """The label or annotation that the path names, if any."""
    return found[1] if (found := _LABEL.search(path)) else ""


def _repeat_key(change: Change) -> str:
    """A key for equal changes. It ignores a container's name, and a label's value, as versions differ."""
    path = _CONTAINER.sub("…", change.path)
    if label_in(path) and not (is_block(change.before) or is_block(change.after)):
        return repr((path, change.before is None, change.after is None, change.manager))
    return repr((path, change.before, change.after, change.manager))


def _rows(alike: list[tuple[_Member, Change]]) -> Iterator[Row]:
    first = alike[0][1]
    if any(change.path != first.path for _, change in alike):
        first = replace(first, path=_CONTAINER.sub("…", first.path))
    values = defaultdict[str, list[Ref]](list)
    if label_in(first.path):
        for (_, ref), change in alike:
            values[inline(change)].append(ref)
    if len(values) < 2:
        yield from rows(first)
        return
    sign = next(rows(first)).sign
    yield Row(sign, f"{first.path}:")
    for text, refs in sorted(values.items(), key=lambda each: -len(each[1])):
        yield Row(sign, f"{text} on {f'{len(refs):,}' if refs[1:] else refs[0]}", True)
