"""A plan as Markdown, for a pull request comment. What comes from manifests is only ever inside code."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from moorage.engine.results import Action, Outcome, ProjectResult, Result
from moorage.report.clusters import ClusterResult, attributed, by_cluster
from moorage.report.diff import Row, rows, schema_counts, without_schema
from moorage.report.fitting import Section, fit
from moorage.report.hazards import Item, hazards
from moorage.report.lines import plain, printable
from moorage.report.plan import ending, remarks, shown_changes
from moorage.report.repeats import Folded, fold, notes_said_once
from moorage.report.rights import effect
from moorage.report.words import ACTIONS, against, counted, is_passing, named, planned_counts, some

ROOM = 60_000  # GitHub refuses a comment above 65,536 characters, and GitLab one above 1,000,000
LONGEST_LINE = 400
MOST_ITEMS = 10  # of one hazard, or of warnings and notes, outside a fold
MOST_NAMES = 5  # in one item, outside a fold
MOST_KINDS = 12  # with a section of their own
MOST_ROWS = 400  # of a section, unless each object then had fewer than FEWEST_ROWS
FEWEST_ROWS = 12
IN_VIEW = 36  # lines; sections are open while the comment stays this short
# The first column of a diff block decides a row's colour.
GUTTER = {"~": "!", "=": "#"}
SUMMARY, LISTS, DIFFS = range(3)  # ranks

_FOLD = "<details>"


def plan_markdown(plan: Result | ProjectResult, *, full: bool = False) -> str:
    if isinstance(plan, ProjectResult):
        sections = _of_project(plan, full)
    else:
        notes = (*notes_said_once(plan.objects), *plan.notes)
        heading = [f"### Plan for {_code(plan.release)} in {_code(plan.namespace)}{against(plan)}", "", _headline(plan)]
        summary, details = _of_cluster([plan], _remarks(filter(None, (plan.error, *plan.warnings)), notes), full)
        sections = [Section(SUMMARY, "the summary", heading + summary), *details]
    fitted = fit(_opened(sections), ROOM)
    return "\n\n".join([*(each.text.rstrip() for each in fitted if each.lines), *_left_out(fitted)]) + "\n"


def _of_project(project: ProjectResult, full: bool) -> list[Section]:
    """A project's sections. The hazards of every cluster come before the details of the first."""
    title = f"### Plan for {_code(project.env) if project.env else 'the project'}"
    warnings, rest = _capped("Warnings", _remarks(project.warnings, ()))
    summaries, clusters = [Section(SUMMARY - 1, "the summary", [title, *warnings])], by_cluster(project)
    seen: dict[str, str] = {}
    for cluster in clusters:
        whole, releases = cluster.whole, cluster.releases
        name = _code(whole.context or whole.server or "the cluster")
        where = f" on {name}" if whole.context or whole.server else ""
        if whole.context and whole.server:
            where += f" at {_code(whole.server)}"
        warned = attributed(releases, lambda each: (each.error, *each.warnings), many=False)
        noted = (*notes_said_once(whole.objects), *attributed(releases, lambda each: each.notes, many=False))
        summary, details = _of_cluster(releases, _remarks(warned, noted), full)
        details = [*_releases(cluster), *details]
        if details and (first := seen.setdefault(repr((summary, details)), name)) != name:
            summary, details = ["", f"The same changes as on {first}."], []
        heading = [f"#### {counted(len(releases), 'release')}{where}{against(whole)}", "", _headline(whole)]
        summaries.append(Section(SUMMARY, f"the summary of {name}", heading + summary))
        if len(clusters) > 1:  # each section names its cluster, since any of them may be the only one to fit
            details = [_on_cluster(each, whole.context) for each in details]
        rest += details
    return summaries + rest


def _on_cluster(section: Section, context: str) -> Section:
    name = "".join(c if c.isalnum() or c == "-" else f"&#{ord(c)};" for c in _clipped(context))
    opening = section.opening.replace("<summary>", f"<summary><code>{name}</code>: ", 1)
    return section._replace(name=f"{section.name} on {_code(context)}", opening=opening)


def _releases(cluster: ClusterResult) -> Iterator[Section]:
    changed = []
    for each in (each for each in cluster.releases if each.changed):
        by = f", by {_code(str(each.controller))}" if each.controller else ""
        changed.append(f"- {_code(each.release)}{by}: {_headline(each)}")
    if changed and (len(cluster.releases) > 1 or cluster.releases[0].controller):
        yield _folded(LISTS, f"Changes in {counted(len(changed), 'release')}", changed)


def _of_cluster(plans: Sequence[Result], remarked: list[str], full: bool) -> tuple[list[str], list[Section]]:
    """The lines that are always in view, and the sections that fold."""
    summary, details = [], []
    for heading, items in hazards(plans).items():
        shown, rest = _capped(heading, [_item(each, in_project=len(plans) > 1) for each in items])
        summary += ["", f"**{heading}**", *shown[1:]]
        details += rest
    shown, rest = _capped("Warnings and notes", remarked)
    if summary and shown:  # or the two lists would run together
        shown[:1] = "", "**Also**"
    return summary + shown, [*details, *rest, *_diffs(fold(plans, full=full), full)]


def _headline(plan: Result) -> str:
    return plain(("" if plan.changed or plan.error or plan.incomplete else "No changes: ", *planned_counts(plan)))


def _remarks(warnings: Iterable[str], notes: Iterable[str]) -> list[str]:
    return [f"- **Warning**: {_code(text)}" for text in warnings] + [f"- Note: {_code(text)}" for text in notes]


def _item(item: Item, *, in_project: bool) -> str:
    releases = list(dict.fromkeys(_code(release) for release, _ in item.objects))
    where = f" in {some(releases, MOST_NAMES)}" if in_project else ""
    what = f": {_code(item.what)}" if item.what else ""
    return f"- {some([_code(name) for name in item.names], MOST_NAMES)}{where}{what}"


def _capped(title: str, items: list[str]) -> tuple[list[str], list[Section]]:
    """The first items, after a blank line, and a section for the rest."""
    if not (rest := items[MOST_ITEMS:]):
        return ["", *items] if items else [], []
    shown = ["", *items[:MOST_ITEMS], f"- and {len(rest):,} more, folded below"]
    return shown, [_folded(LISTS, f"{title}: {len(rest):,} more", rest)]


def _diffs(folded: Folded, full: bool) -> Iterator[Section]:
    in_project = len(folded.plans) > 1
    groups = defaultdict[tuple[Action | None, str], list[tuple[str, Outcome]]](list)
    hooks: list[tuple[str, Outcome]] = []
    updated = Counter(o.ref.kind for plan in folded.plans for o in plan.objects if o.action is Action.UPDATE)
    # A title is not code, so only a kind that is a plain word may be in one.
    titled = {kind for kind, _ in updated.most_common(MOST_KINDS) if re.fullmatch(r"[A-Za-z0-9]{1,63}", kind)}
    for plan in folded.plans:
        for o in plan.objects:
            kind = o.ref.kind if o.action is Action.UPDATE and o.ref.kind in titled else ""
            group = hooks if is_passing(o) else groups[o.action, kind]
            group.append((plan.release if in_project else "", o))

    def section(rank: int, title: str, members: list[tuple[str, Outcome]]) -> Iterator[Section]:
        if members:
            yield _diff(rank, title, [(release, list(_rows(o, full))) for release, o in members], full)

    for action in Action.DELETE, Action.KEEP, Action.REPLACE:
        yield from section(LISTS, f"{len(groups[action, '']):,} to {action}", groups[action, ""])
    if folded.repeats:
        blocks = [[f"! {each.title(in_project=in_project)}", *map(_row, each.rows)] for each in folded.repeats]
        yield _diff(LISTS, "Repeated changes", [("", block) for block in blocks], full)._replace(is_repeats=True)
    for kind in (*sorted(titled), ""):
        members = groups[Action.UPDATE, kind]
        yield from section(DIFFS, f"{len(members):,} {kind or 'other'} to update", members)
    yield from section(DIFFS, f"{len(groups[Action.CREATE, '']):,} to create", groups[Action.CREATE, ""])
    yield from section(DIFFS, counted(len(hooks), "temporary hook"), hooks)
    if folded.only_repeats:
        blocks_of_one = [(release if in_project else "", [f"! {ref}"]) for release, ref in folded.only_repeats]
        yield _diff(DIFFS, f"{len(folded.only_repeats):,} to update with repeated changes only", blocks_of_one, full)


def _rows(outcome: Outcome, full: bool) -> Iterator[str]:
    assert outcome.action
    mark = ACTIONS[outcome.action].mark
    yield f"{GUTTER.get(mark, mark)} {plain(named(outcome))}{ending(outcome)}"
    yield from (f"#   {remark}" for remark in remarks(outcome))
    changes = shown_changes(outcome, full=full)
    yield from map(_row, effect(outcome))
    changes, in_schema = (changes, ()) if full else without_schema(outcome.ref, changes)
    if in_schema:
        yield f"!   schema: {schema_counts(in_schema)} (only counted here)"
    yield from (_row(row) for change in changes for row in rows(change))


def _row(row: Row) -> str:
    return f"{GUTTER.get(row.sign, row.sign)}{' ' * (7 if row.nested else 3)}{row.text}"


def _diff(rank: int, title: str, blocks: list[tuple[str, list[str]]], full: bool) -> Section:
    """A diff section from blocks and their releases. A long block is cut, so that it crowds out no other."""
    lines, omitted, last = [], 0, ""
    most = ROOM if full else max(MOST_ROWS // len(blocks), FEWEST_ROWS)
    for release, block in blocks:
        if release != last:
            lines.append(f"@@ {release} @@")
        lines += block[:most]
        if cut := len(block[most:]):
            lines.append(f"#   ⋯ {counted(cut, 'more line')}")
        omitted, last = omitted + cut, release
    lines = list(map(_clipped, lines))
    fence, section = _fence(lines, 3), _folded(rank, title, lines)
    return section._replace(
        opening=f"{section.opening}\n{fence}diff", closing=f"{fence}\n{section.closing}", omitted=omitted
    )


def _folded(rank: int, title: str, lines: list[str]) -> Section:
    return Section(rank, title, lines, f"{_FOLD}<summary>{title}</summary>\n", "\n</details>")


def _opened(sections: list[Section]) -> list[Section]:
    """Opens all the folds of a short comment, and of a longer one only the repeats and the shortest diffs."""
    left = IN_VIEW - sum(len([*filter(None, each.lines)]) if each.rank <= SUMMARY else 1 for each in sections)
    folds, opened = [n for n, each in enumerate(sections) if each.rank > SUMMARY], list(sections)
    if sum(len(sections[n].lines) for n in folds) > left:
        folds = [n for n in folds if sections[n].rank == DIFFS or sections[n].is_repeats]
    for n in sorted(folds, key=lambda n: len(sections[n].lines)):
        if (left := left - len(sections[n].lines)) >= 0:
            opened[n] = sections[n]._replace(opening=sections[n].opening.replace(_FOLD, "<details open>", 1))
    return opened


def _left_out(sections: list[Section]) -> Iterator[str]:
    if cut := [each for each in sections if each.omitted]:
        lines, names = counted(sum(each.omitted for each in cut), "line"), some([f"“{each.name}”" for each in cut], 3)
        yield f"Left out to fit a comment: {lines} of {names}. With `--full`, the text output has them all."


def _clipped(text: str) -> str:
    text = printable(text)
    return text if len(text) <= LONGEST_LINE else f"{text[:LONGEST_LINE]}… ({len(text) - LONGEST_LINE:,} more)"


def _code(text: str) -> str:
    text = _clipped(text)
    fence = _fence([text], 1)
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _fence(texts: Iterable[str], least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for text in texts for run in re.findall("`+", text))])
