"""The self-contained HTML report. The page's markup, style and script are in `page/`."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files
from itertools import count, groupby
from math import inf

import jinja2

from moorage.engine.results import ProjectResult, Result
from moorage.graph.model import Graph
from moorage.manifest.definition import Json, Ref
from moorage.messages import Message
from moorage.report import diff, words
from moorage.report.changes import ReleaseChanges, all_rows, release_changes
from moorage.report.clusters import ClusterResult, attributed, by_cluster, place, verdict
from moorage.report.failures import failures as find_failures
from moorage.report.hazards import DELETES, GRAVE, HEADINGS, HOOKS, REPLACES, hazards
from moorage.report.lines import plain, printable
from moorage.report.objects import Objects
from moorage.report.repeats import notes_said_once, shared_notes
from moorage.report.stages import forecast, stages
from moorage.report.timeline import PLANNING, critical_steps, timeline
from moorage.report.tree import explain
from moorage.report.waits import activities
from moorage.version import __version__

FOLD_ABOVE = 60  # objects
FEW_CHANGES = 12  # with no more than these, no release or group starts folded
NO_GRAPH = Graph({}, ())
STYLES = ("base.css", "timeline.css", "changes.css", "graph.css")
EARLY_SCRIPTS = ("memory.js", "theme.js")  # these run before the page is drawn, so that its colours never flash
SCRIPTS = ("elements.js", "neighbours.js", "map.js", "objects.js", "changes.js", "start.js")


def page(subject: Result | ProjectResult | Graph) -> str:
    """The report as one HTML page. Of a graph's definitions, it shows only the identity and the origin."""
    result = None if isinstance(subject, Graph) else subject
    objects, numbers, parts = Objects(), count(), list[Json]()
    for graph, run, cluster in _parts(subject):
        owners = {ref: node.release for ref, node in graph.nodes.items()} | (cluster.owners if cluster else {})
        index = objects.add(graph, run, owners)
        staged = {ref: objects.nodes[n]["stage"] for ref, n in index.items() if "barrier" not in objects.nodes[n]}
        part: Json = {"graph": graph, "result": run, "cluster": cluster, "index": index, "owners": owners}
        part["number"] = len(parts)
        part["stages"] = stages(staged, owners, run) if graph.nodes else []
        part |= _of_run(run, cluster, numbers) if run else {"rounds": forecast(graph).rounds}
        for (release, ref), number in part.get("entries", {}).items():
            if not cluster or owners[ref] == release:
                objects.nodes[index[ref]]["change"] = number
        parts.append(part)
    style, early, script = ("\n".join(map(_asset, names)) for names in (STYLES, EARLY_SCRIPTS, SCRIPTS))
    return _template().render(
        result=result,
        project=subject if isinstance(subject, ProjectResult) else None,
        parts=parts,
        objects=objects,
        data={"nodes": objects.nodes, "edges": objects.edges, "paths": objects.paths},
        folded=objects.count > FOLD_ABOVE,
        has_few_changes=next(numbers) <= FEW_CHANGES,
        style=style,
        early_script=early,
        script=script,
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(early)}' '{_digest(script)}'",
        **_overview(result, [part["result"] for part in parts]) if result else {},
    )


def _parts(subject: Result | ProjectResult | Graph) -> list[tuple[Graph, Result | None, ClusterResult | None]]:
    """A project has a part for each cluster, since the same object may be on them all."""
    if isinstance(subject, Graph):
        return [(subject, None, None)]
    if isinstance(subject, Result):
        return [(subject.graph or NO_GRAPH, subject, None)]
    return [(each.whole.graph or NO_GRAPH, each.whole, each) for each in by_cluster(subject)]


def _overview(result: Result | ProjectResult, runs: list[Result]) -> Json:
    """The template's variables about all parts together."""
    is_plan, objects = result.command == "plan", [outcome for run in runs for outcome in run.objects]

    def said(messages: Callable[[Result], Iterable[str]]) -> list[str]:
        if isinstance(result, Result):
            return list(filter(None, messages(result)))
        return list(attributed(result.releases, messages, many=len(runs) > 1))

    tiles = {} if is_plan else words.count_states(objects)
    if is_plan or (result.ok and result.command not in ("status", "delete")):
        tiles.pop(words.DELETED, None)  # the actions count these too
        tiles |= words.count_actions(objects, planned=is_plan)
    return {
        "tiles": tiles,
        "errors": said(lambda each: [each.error]),
        "warnings": list(dict.fromkeys((*said(lambda each: each.warnings), *result.warnings))),
        "notes": [
            *dict.fromkeys(text for run in runs for text in notes_said_once(run.objects)),
            *said(lambda each: each.notes),
        ],
        "made": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
    }


def _of_run(result: Result, cluster: ClusterResult | None, numbers: Iterator[int]) -> Json:
    """The template's variables that a result has and a bare graph lacks. `numbers` numbers the page's changes."""
    failures, untried = ([], []) if result.command == "plan" else find_failures(result)
    releases = cluster.releases if cluster else [result]
    said_once, times = shared_notes(result.objects), timeline(result)
    arranged = [] if result.command == "status" else [release_changes(each, numbers, said_once) for each in releases]
    changed = sorted((each for each in arranged if each.entries), key=_riskiest_first)
    busy = activities(cluster, times.length) if cluster and times else {}

    def place_in_list(release: Result) -> tuple[bool, float]:
        """Failed releases come first, and the others in the order that they ended."""
        return verdict(release).colour != "red", busy[release.release].end if release.release in busy else inf

    return {
        "has_trouble": bool(failures or untried),
        "failures": failures,
        "untried": untried,
        "not_made": {*untried, *(ref for failure in failures for ref in failure.skipped)},
        "timeline": times,
        "activities": busy,
        "releases": sorted(releases, key=place_in_list),
        "release_numbers": {each.result.release: number for number, each in enumerate(changed)},
        "slowest": sorted(critical_steps(result), key=lambda step: -step.seconds)[:3],
        "rounds": [],
        "changed": changed,
        "unlisted": _unlisted(each.result for each in arranged if not each.entries),
        "hazards": hazards(releases) if len(changed) > 1 and result.command != "delete" else {},
        "entries": {(each.result.release, e.outcome.ref): e.number for each in changed for e in each.entries},
    }


def _unlisted(releases: Iterable[Result]) -> dict[str, list[str]]:
    """The releases with no changes to show, by the reason. One that is held back or suspended has no objects."""
    names = defaultdict[str, list[str]](list)
    for each in releases:
        is_unknown = each.incomplete or (each.error and not each.objects)
        names["Not known" if is_unknown else "Unchanged" if each.objects else "No objects shown"].append(each.release)
    return names


def _riskiest_first(changes: ReleaseChanges) -> tuple[int, int]:
    return min(map(HEADINGS.index, changes.risks), default=len(HEADINGS)), -sum(changes.risks.values())


def blocks(rows: Iterable[diff.Row]) -> Iterator[tuple[str, str]]:
    """Joins neighbouring rows with one sign into one text, since a new CRD may have tens of thousands of rows."""
    for sign, alike in groupby(rows, key=lambda row: row.sign):
        lines = (f"{'    ' if row.nested else ''}{sign} {printable(row.text.expandtabs(4))}" for row in alike)
        yield sign, "\n".join(lines)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable_value,
    )
    wording = words.duration, words.took, words.counted, words.look, words.acting, words.hook_mark, words.some
    others = explain, diff.beside_diff, all_rows, blocks, plain, place, verdict
    environment.filters |= {each.__name__: each for each in (*wording, *others)}
    environment.globals |= {"action_looks": words.ACTIONS, "planning": PLANNING, "version": __version__}
    environment.globals |= {"grave": GRAVE, "removals": (DELETES, REPLACES), "hooks": HOOKS}
    return environment.get_template("report.html")


def _printable_value(value: object) -> object:
    """Spells out control characters, which a browser hides or obeys. Autoescaping deals only with markup."""
    if isinstance(value, Ref | Message) or type(value) is str:
        return "\n".join(map(printable, str(value).expandtabs(4).split("\n")))
    return value


def _asset(name: str) -> str:
    return files("moorage.report").joinpath("page", name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"sha256-{b64encode(sha256(text.encode()).digest()).decode()}"
