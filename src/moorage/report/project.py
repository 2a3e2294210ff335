"""A project's plan, summary and status. Each ends with a line for each cluster."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from moorage.engine.results import Action, ProjectResult, Result
from moorage.report import plan, summary, tables
from moorage.report.clusters import (
    SKIPPED,
    ClusterResult,
    attributed,
    by_cluster,
    is_done,
    is_left_alone,
    place,
    verdict,
)
from moorage.report.lines import BLANK, Line
from moorage.report.repeats import fold, notes_said_once
from moorage.report.words import acting, counted, note, planned_counts, some, state_counts

NOTHING: Line = ("The project has no release to act on.",)


def result_lines(project: ProjectResult, *, full: bool = False) -> Iterator[Line]:
    if project.command == "plan":
        return plan_lines(project, full=full)
    return status_lines(project) if project.command == "status" else summary_lines(project)


def plan_lines(project: ProjectResult, *, full: bool = False) -> Iterator[Line]:
    clusters = by_cluster(project)
    seen: dict[tuple[Line, ...], str] = {}
    for cluster in clusters:
        if lines := tuple(_cluster_plan(cluster, full)):
            first = seen.setdefault(lines, cluster.whole.context)
            yield from _heading(cluster, clusters)
            yield from lines if first == cluster.whole.context else ((f"The same changes as on {first}.",), BLANK)
    yield from [("Plan for ", (c.whole.release, "bold"), ": ", *planned_counts(c.whole)) for c in clusters] or [NOTHING]


def summary_lines(project: ProjectResult) -> Iterator[Line]:
    clusters = by_cluster(project)
    deletes = project.command == "delete"
    notes = {(each.release, each.chart_notes): each for each in project.releases if each.chart_notes}
    for each in notes.values():
        yield from (*summary.chart_note_lines(each, f"the chart of {each.release}"), BLANK)
    for cluster in clusters:
        listed = [each for each in cluster.releases if _has_news(each)]
        if cluster.is_skipped or not listed:
            continue
        yield from _heading(cluster, clusters)
        is_many = len(cluster.releases) > 1
        if is_many:
            rest_are = "not installed" if deletes else "up to date"
            yield from (*_table(cluster, sorted(listed, key=_trouble_last), rest_are), BLANK)
        yield from summary.account_lines(cluster.whole, cluster.owners if is_many else {}, cluster.at_first)
    nothing = ("Nothing was rolled back.",) if project.command == "rollback" else NOTHING
    yield from [_last_line(cluster) for cluster in clusters] or [nothing]


def status_lines(project: ProjectResult) -> Iterator[Line]:
    """A line for each release, above those of its objects that need attention. A lone release shows them all."""
    clusters = by_cluster(project)
    for cluster in clusters:
        yield from _heading(cluster, clusters)
        if len(cluster.releases) == 1:
            yield from tables.object_lines(cluster.whole)
            continue
        releases = sorted(cluster.releases, key=_trouble_last)
        for each, row in zip(releases, _rows(cluster, releases), strict=True):
            yield row
            yield from (("    ", *line) for line in tables.state_rows([o for o in each.objects if not o.settled]))
        yield BLANK
    yield from [_status_line(cluster) for cluster in clusters] or [NOTHING]


def change_lines(before: ProjectResult, after: ProjectResult, when: str) -> Iterator[Line]:
    """The lines for what has changed between two statuses."""
    known = {(each.context, each.release): each for each in before.releases}
    for cluster in by_cluster(after):
        news = [
            line for each in cluster.releases for line in tables.news(known.get((each.context, each.release)), each)
        ]
        if news:
            yield from (BLANK, ((when, "dim"),), *news, _status_line(cluster))


def _cluster_plan(cluster: ClusterResult, full: bool) -> Iterator[Line]:
    folded, listed = fold(cluster.releases, full=full), []
    yield from plan.repeat_lines(folded.repeats, in_project=True)
    note_counts = Counter(text for each in cluster.releases for text in each.notes)
    for each, rest in zip(cluster.releases, folded.plans, strict=True):
        own = (line for text in each.notes if note_counts[text] == 1 for line in note(text))
        if lines := [*plan.step_lines(rest, full=full), *own]:
            yield "Release ", (each.release, "bold underline"), f" in {each.namespace}{acting(each)}"
            yield from (*lines, BLANK) if lines[-1] else lines
        if lines or each.changed or each.error or is_left_alone(each):
            listed.append(each)
    common = attributed(
        cluster.releases, lambda each: (text for text in each.notes if note_counts[text] > 1), many=False
    )
    if notes := [*notes_said_once(cluster.whole.objects), *common]:
        yield from (*(line for text in notes for line in note(text)), BLANK)
    if listed and len(cluster.releases) > 1:
        # The fields above may fill many windows, so what removes something is said again, and last.
        listed.sort(key=lambda each: any(o.action in (Action.REPLACE, Action.DELETE) for o in each.objects))
        yield from (*_table(cluster, listed, "unchanged"), BLANK)


def _heading(cluster: ClusterResult, among: Sequence[ClusterResult]) -> Iterable[Line]:
    return [((f"── {place(cluster.whole)}", "bold cyan"),), BLANK] if len(among) > 1 and place(cluster.whole) else []


def _has_news(release: Result) -> bool:
    if release.command == "delete" and release.objects:
        return True
    return not is_done(release) or release.changed or is_left_alone(release)


def _trouble_last(release: Result) -> tuple[bool, bool]:
    return not is_done(release), verdict(release) is not SKIPPED


def _table(cluster: ClusterResult, listed: Sequence[Result], rest_are: str) -> Iterator[Line]:
    shown = {each.release for each in listed}
    if rest := [each.release for each in cluster.releases if each.release not in shown]:
        yield ((f"  {counted(len(rest), 'release')} {rest_are}: {some(rest)}", "dim"),)
    yield from _rows(cluster, listed)


def _rows(cluster: ClusterResult, releases: Sequence[Result]) -> Iterator[Line]:
    width = min(max((len(each.release) for each in releases), default=0), tables.WIDEST_NAME)
    for each in releases:
        is_current = each.revision and each.command not in ("plan", "delete") and not each.rolled_back_to
        revision = f" (revision {each.revision})" if is_current else ""
        name = (each.release.ljust(width), "bold")
        yield verdict(each).span, " ", name, "  ", *cluster.counts(each), (revision + acting(each), "dim")


def _status_line(cluster: ClusterResult) -> Line:
    empty = (each for each in cluster.releases if each.revision is None and not each.objects)
    absent = sum(bool(each.error) and not each.incomplete for each in empty)
    ending = f"; {counted(absent, 'release')} not installed" if absent else ""
    return *tables.status_line(cluster.whole), (ending, "red")


def _last_line(cluster: ClusterResult) -> Line:
    if cluster.is_skipped:
        return SKIPPED.span, " Not started: ", (cluster.whole.release, "bold")
    failed = sum(not each.ok for each in cluster.releases)
    whole = cluster.whole
    if whole.command == "delete" and whole.ok and not whole.objects:
        return ("✓", "green"), " Nothing to delete for ", (whole.release, "bold")
    if whole.command == "import" and all(map(is_left_alone, cluster.releases)):
        return SKIPPED.span, " Nothing to import for ", (whole.release, "bold")
    if 0 < failed < len(cluster.releases) and not whole.interrupted:
        return ("✗", "red"), f" {failed:,} of ", (whole.release, "bold"), " did not succeed: ", *state_counts(whole)
    return summary.last_line(whole, plural=len(cluster.releases) > 1)
