"""A release's revisions, a project's runs, and what is deployed where, as tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from moorage.manifest.images import split_image
from moorage.release.revision import Deployed, Revision
from moorage.release.runs import ProjectRun
from moorage.report.lines import BLANK, Line, paragraph
from moorage.report.tables import table
from moorage.report.words import ACTIONS, some, tally, word_actions

COLOURS = {"deployed": "green", "failed": "red", "unreachable": "red", "unreadable": "red"}
COLOURS |= dict.fromkeys(("partial", "pending", "interrupted"), "yellow")
COLOURS |= dict.fromkeys(("not deployed", "disabled"), "dim")
MOST_NAMED = 4  # changed objects of one revision, and lines of one message
MOST_RELEASES = 10  # of one run
SHORT_COMMIT, SHORT_DIGEST = 8, 12
DIFFERS = "≠"

Cell = tuple[str, str]  # its text and its style


def release_lines(releases: Iterable[Revision]) -> Iterator[Line]:
    def row(each: Revision) -> tuple[object, ...]:
        charts = [(chart.name, chart.version, chart.app_version) for chart in each.charts] or [("", "", "")]
        versions = (", ".join(filter(None, column)) for column in zip(*charts, strict=True))
        return each.namespace, each.release, each.number, _coloured(each.result), each.objects, each.at, *versions

    header = "NAMESPACE", "NAME", "REVISION", "STATE", "OBJECTS", "UPDATED", "CHART", "VERSION", "APP VERSION"
    yield from table(header, list(map(row, releases)))


def history_lines(revisions: Sequence[Revision]) -> Iterator[Line]:
    header, *rows = table(
        ("REVISION", "WHEN", "RESULT", "OPERATION", "BY", "RUN", "SOURCE"),
        [
            (each.number, each.at, _coloured(each.result), each.operation, each.by, _run_number(each), each.source)
            for each in revisions
        ],
    )
    yield header
    for revision, row in zip(revisions, rows, strict=True):
        yield row
        yield from _message_lines(revision.run.message if revision.run else "")
        planned = revision.result not in ("deployed", "partial")
        if counts := word_actions(revision.changes, planned=planned):
            yield "    ", "planned: " if planned else "", *tally(counts)
        written = sum(revision.changes.get(action, 0) for action in ACTIONS if action.writes)
        named = revision.changed[:MOST_NAMED]
        yield from (("      ", (text, "dim")) for text in named)
        if written > len(named):
            yield "      ", (f"and {written - len(named):,} more", "dim")


def _run_number(revision: Revision) -> str:
    return str(revision.run.number) if revision.run and revision.run.number else ""


def run_lines(runs: Sequence[ProjectRun]) -> Iterator[Line]:
    header, *rows = table(
        ("RUN", "WHEN", "RESULT", "COMMAND", "BY", "COMMIT", "AUTHOR"),
        [
            (each.number or "-", each.at, _coloured(each.result), _command(each), each.by, _commit(each), each.author)
            for each in runs
        ],
    )
    has_several_clusters = len({each.context for run in runs for each in run.releases}) > 1
    yield header
    for run, row in zip(runs, rows, strict=True):
        yield row
        yield from _message_lines(run.message)
        by_cluster = defaultdict[str, list[str]](list)
        for each in sorted(run.releases, key=lambda each: each.result == "deployed"):
            outcome = "" if each.result == "deployed" else f", {each.result}"
            by_cluster[each.context].append(f"{each.release} {each.revision} ({each.operation}{outcome})")
        for context, changed in by_cluster.items():
            yield "    ", f"on {context}: " if has_several_clusters else "", (some(changed, MOST_RELEASES), "dim")


def _command(run: ProjectRun) -> str:
    return f"rollback to before {run.undoes_from}" if run.undoes_from else run.command


def _commit(run: ProjectRun) -> str:
    return run.commit[:SHORT_COMMIT] + (" (dirty)" if run.dirty else "")


def _message_lines(message: str) -> Iterator[Line]:
    """A message stands behind a bar, so that it cannot pass for a row of the table."""
    lines = [("    │ ", *line[1:]) for line in paragraph(message)]
    yield from lines[:MOST_NAMED]
    if lines[MOST_NAMED:]:
        yield ("    │ …",)


def deployed_lines(found: Sequence[Deployed]) -> Iterator[Line]:
    """A row for each release and a column for each cluster. Images get rows of their own where their tags differ."""
    columns = list(dict.fromkeys((each.env, each.context) for each in found))
    releases = defaultdict[str, dict[tuple[str, str], Deployed]](dict)
    for each in found:
        releases[each.release][each.env, each.context] = each
    rows = [row for name, places in releases.items() for row in _rows(name, [places.get(each) for each in columns])]
    clusters = Counter(env for env, _ in columns)
    titles = (f"{env}/{context}" if clusters[env] > 1 else env or "VERSION" for env, context in columns)
    yield from table(("RELEASE", *titles, " "), rows)
    if any(row[-1] for row in rows):
        yield from (BLANK, ((f"{DIFFERS} marks a version that is not the same everywhere.", "dim"),))


def _rows(name: str, places: Sequence[Deployed | None]) -> Iterator[tuple[object, ...]]:
    revisions = [each and each.revision for each in places]
    versions = {tuple((chart.name, chart.version) for chart in each.charts) for each in revisions if each}
    names_charts = len({tuple(chart for chart, _ in each) for each in versions}) > 1
    cells = (_cell(each, differs=len(versions) > 1, names_charts=names_charts) for each in places)
    yield name, *cells, (DIFFERS, "bold yellow") if len(versions) > 1 else ""
    tags = [_tags(each) if each else {} for each in revisions]
    for repository in sorted({repository for each in tags for repository in each}):
        if len({each[repository] for each in tags if repository in each}) > 1:
            own = ((each.get(repository, ""), "bold yellow") for each in tags)
            yield f"  {repository}", *own, (DIFFERS, "bold yellow")


def _cell(place: Deployed | None, *, differs: bool, names_charts: bool) -> Cell:
    if not place or not place.revision:
        return _coloured(place.state) if place else ("-", "dim")
    versions = []
    for chart in place.revision.charts:
        version = f"{chart.name}-{chart.version}" if names_charts else chart.version
        versions.append(f"{version} (app {chart.app_version})" if chart.app_version else version)
    text = ", ".join(versions) or f"revision {place.revision.number}"
    if place.state != "deployed":
        return f"{text}, {place.state}", COLOURS[place.state]
    return text, "bold yellow" if differs else ""


def _tags(revision: Revision) -> dict[str, str]:
    tags = defaultdict[str, list[str]](list)
    for repository, version in map(split_image, revision.images):
        tag, _, digest = version.removeprefix(":").partition("@")
        short = digest.rpartition(":")[2][:SHORT_DIGEST]
        tags[repository].append(f"{tag}@{short}" if digest else tag or "latest")
    return {repository: ", ".join(each) for repository, each in tags.items()}


def _coloured(state: str) -> Cell:
    return state, COLOURS[state]
