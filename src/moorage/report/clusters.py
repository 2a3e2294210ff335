"""A project's result by cluster. Waits and failures cross releases, so each cluster's are shown as one run."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from moorage.engine.results import Action, Outcome, ProjectResult, Result
from moorage.graph.model import Edge, Wait
from moorage.health.state import State
from moorage.manifest.definition import Ref
from moorage.messages import as_message
from moorage.report.lines import Line
from moorage.report.timeline import PLANNING
from moorage.report.words import (
    ACTIONS,
    STATES,
    Look,
    against,
    counted,
    done_counts,
    planned_counts,
    some,
    state_counts,
)

INTERRUPTED = Look("✗", "red", "interrupted")
SKIPPED = STATES[State.SKIPPED]


class ClusterResult(NamedTuple):
    releases: tuple[Result, ...]
    whole: Result  # the releases' objects together, each once; its `release` names them all
    owners: dict[Ref, str]  # each object's release
    at_first: str  # describes the time before the first object started

    @property
    def is_skipped(self) -> bool:
        """Whether the cluster's run never began, as when the stage before it failed or was interrupted."""
        ended_early = all(each.error or each.interrupted for each in self.releases)
        is_untouched = not any(outcome.runs for outcome in self.whole.objects)
        return ended_early and is_untouched and self.whole.command not in ("plan", "status")

    def counts(self, release: Result) -> Line:
        """What became of a release's objects, or would."""
        if release.base and release.error:
            return ("cannot be read",)
        if not release.objects and (why := release.error or "; ".join(release.notes)):
            return (why,)
        if release.command == "plan":
            return planned_counts(release)
        if is_done(release) and release.command != "status":
            return done_counts(release)
        blamed = {self.owners.get(o.blocked_by) for o in release.objects if o.blocked_by and not o.settled}
        others = sorted(name for name in blamed if name and name != release.release)
        back = f"; back at revision {release.rolled_back_to}" if release.rolled_back_to else ""
        return *state_counts(release), f"; held up by {some(others, 3)}" if others else "", back


def by_cluster(project: ProjectResult) -> list[ClusterResult]:
    contexts: dict[str, list[Result]] = defaultdict(list)
    for each in project.releases:
        contexts[each.context].append(each)
    later = f"{PLANNING}, and any earlier stages"
    return [_joined(project, each, later if number else PLANNING) for number, each in enumerate(contexts.values())]


def place(result: Result) -> str:
    """The cluster's name and address. From inside a pod, the cluster has no name."""
    return (
        f"{result.context} ({result.server})" if result.context and result.server else result.context or result.server
    )


def is_done(release: Result) -> bool:
    """Whether the release succeeded. An interruption marks all releases, even those with nothing left to do."""
    return replace(release, interrupted=False).ok


def is_left_alone(release: Result) -> bool:
    """Whether the release is suspended, or is for a cluster that the command does not reach."""
    return any(as_message(note).code == "left-alone" for note in release.notes)


def verdict(release: Result) -> Look:
    if not is_done(release):
        states = {o.state for o in release.objects if not o.settled}
        is_untouched = release.command not in ("plan", "status") and not any(o.runs for o in release.objects)
        if states == {State.SKIPPED} or (is_untouched and State.FAILED not in states):
            return SKIPPED
        return INTERRUPTED if release.interrupted else STATES[State.FAILED]
    if is_left_alone(release):
        return SKIPPED
    if release.command == "plan" and release.pruned:
        return ACTIONS[Action.DELETE]
    if release.command == "plan":
        actions = {outcome.action for outcome in release.objects}
        alone = next(iter(actions)) if len(actions) == 1 else None
        return ACTIONS[alone or (Action.UPDATE if release.changed else Action.UNCHANGED)]
    return STATES[State.READY]


def attributed(releases: Iterable[Result], messages: Callable[[Result], Iterable[str]], *, many: bool) -> Iterator[str]:
    """Each message once, prefixed with its releases, and with their clusters if there are `many`."""
    by_message: dict[str, list[Result]] = defaultdict(list)
    for each in releases:
        for message in filter(None, messages(each)):
            by_message[message].append(each)
    for message, about in by_message.items():
        contexts = f" on {_few([each.context for each in about])}" if many else ""
        yield f"{_few([each.release for each in about])}{contexts}: {message}"


def remarks(project: ProjectResult) -> list[str]:
    """All of the project's warnings and errors."""
    many = len({each.context for each in project.releases}) > 1
    return [*attributed(project.releases, lambda each: (*each.warnings, each.error), many=many), *project.warnings]


def _few(names: Sequence[str]) -> str:
    return some(list(dict.fromkeys(names)), 3)


def _across_phases(objects: dict[Ref, Outcome]) -> Iterator[Outcome]:
    """Links each first deletion to the last write of any release, as a release knows only its own writes."""
    written = {ref: o for ref, o in objects.items() if o.action is not Action.DELETE}
    ends = sorted((o.finished, ref) for ref, o in written.items() if o.started is not None and o.finished is not None)
    for o in objects.values():
        is_first = o.action is Action.DELETE and (not o.released_by or o.released_by.parent in written)
        if is_first and o.started is not None and (count := bisect_right(ends, o.started, key=lambda end: end[0])):
            edge = Edge(ends[count - 1][1], o.ref, Wait.READY, "starts after the previous phase has ended")
            yield structs.replace(o, released_by=edge)
        else:
            yield o


def _is_counted(release: Result) -> bool:
    """Whether the last line, such as "Imported 3 releases", speaks of this release."""
    if release.command == "delete":
        return bool(release.objects) or release.pruned
    return not (release.command == "import" and is_left_alone(release))


def _joined(project: ProjectResult, releases: list[Result], at_first: str) -> ClusterResult:
    objects, owners = {}, {}
    # A Namespace may be in several releases, and a moving object is in two. The gravest outcome is shown.
    ranks: dict[Ref, tuple[bool, bool, bool]] = {}
    for each in releases:
        for o in each.objects:
            rank = not o.settled, bool(o.action and o.action.writes), o.action is not Action.KEEP
            if o.ref not in ranks or rank > ranks[o.ref]:
                objects[o.ref], owners[o.ref], ranks[o.ref] = o, each.release, rank
    named = [each for each in releases if _is_counted(each)] or releases
    first = named[0]
    subject = first.release if len(named) == 1 else counted(len(named), "release")
    if project.env:
        subject += f" of {project.env}"
    if place(first):
        subject += f" on {place(first)}"
    whole = Result(
        project.command,
        tuple(_across_phases(objects)),
        release=subject + against(first),
        revision=first.revision if len(releases) == 1 else None,
        error=next((each.error for each in releases if each.error), ""),
        interrupted=any(each.interrupted for each in releases),
        seconds=max(each.seconds for each in named),
        graph=project.graphs.get(first.context),
        server=first.server,
        context=first.context,
        base=first.base,
        incomplete=any(each.incomplete for each in releases),
        pruned=any(each.pruned for each in releases),
    )
    return ClusterResult(tuple(releases), whole, owners, at_first)
