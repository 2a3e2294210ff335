"""The self-contained HTML report. The page's markup, style and script are in `page/`."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files
from itertools import islice

import jinja2

from moorage.engine.results import Action, Outcome, ProjectResult, Result
from moorage.graph.model import Graph
from moorage.health.state import State
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref
from moorage.messages import Message
from moorage.report import diff, plan, words
from moorage.report.clusters import ClusterResult, attributed, by_cluster, place, verdict
from moorage.report.document import present
from moorage.report.drawings import arrows
from moorage.report.failures import failures as find_failures
from moorage.report.lines import plain, printable
from moorage.report.repeats import notes_said_once, shared_notes
from moorage.report.stages import forecast, stage_numbers, stages, starts_pods
from moorage.report.timeline import PLANNING, critical_steps, span, timeline
from moorage.report.tree import explain, outsiders
from moorage.version import __version__

MOST_NEW_ROWS = 80  # of a new object; a CRD can have tens of thousands
FOLD_ABOVE = 60  # objects
NO_GRAPH = Graph({}, ())


def page(subject: Result | ProjectResult | Graph) -> str:
    """The report as one HTML page. Of a graph's definitions, it shows only the identity and the origin."""
    result = None if isinstance(subject, Graph) else subject
    parts, nodes = list[Json](), list[Json]()
    edges: list[tuple[int, int, str, bool]] = []
    for graph, run, cluster in _parts(subject):
        outcomes = {outcome.ref: outcome for outcome in run.objects} if run else {}
        index = {ref: number for number, ref in enumerate({**graph.nodes, **outcomes}, len(nodes))}
        numbers, owners = stage_numbers(graph, outcomes.values()), {r: node.release for r, node in graph.nodes.items()}
        owners |= cluster.owners if cluster else {}
        expected, outside = forecast(NO_GRAPH if run else graph), outsiders(graph)
        last = expected.last | {ref: o.released_by.parent for ref, o in outcomes.items() if o.released_by}
        for ref in index:
            where = present(release=printable(owners.get(ref, "")), cluster=run and printable(run.context))
            order = {"stage": numbers[ref]} | ({"last": index[last[ref]]} if last.get(ref) in index else {})
            nodes.append(_node(ref, graph, outcomes.get(ref), run, outside.get(ref, "")) | where | order)
        edges += arrows(graph, index)
        path = [index[ref] for ref in ([step.outcome.ref for step in critical_steps(run)] if run else expected.path)]
        objects = {ref: numbers[ref] for ref, number in index.items() if "barrier" not in nodes[number]}
        part: Json = {"graph": graph, "result": run, "cluster": cluster, "index": index, "owners": owners, "path": path}
        part |= {"stages": stages(objects, owners, run) if graph.nodes else [], "rounds": expected.rounds}
        parts.append(part | (_result_variables(run) if run else {}))
    style, script = _asset("report.css"), _asset("report.js")
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable_value,
    )
    filters = words.duration, words.took, words.counted, words.look, explain, plan.remarks, diff.beside_diff, diff_rows
    environment.filters |= {each.__name__: each for each in (*filters, words.acting, plain, place, verdict, span)}
    return environment.from_string(_asset("report.html")).render(
        result=result,
        project=subject if isinstance(subject, ProjectResult) else None,
        parts=parts,
        data={"nodes": nodes, "edges": edges, "paths": [part["path"] for part in parts]},
        groups=_groups(nodes, len(parts) > 1),
        legend=_legend(nodes),
        action_looks=words.ACTIONS,
        planning=PLANNING,
        folded=len(nodes) > FOLD_ABOVE,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
        version=__version__,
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

    return {
        "object_count": len(objects),
        "states": {} if is_plan else words.count_states(objects),
        "actions": words.count_actions(objects, planned=is_plan) if result.command != "status" else {},
        "errors": said(lambda each: [each.error]),
        "warnings": list(dict.fromkeys((*said(lambda each: each.warnings), *result.warnings))),
        "notes": [
            *dict.fromkeys(text for run in runs for text in notes_said_once(run.objects)),
            *said(lambda each: each.notes),
        ],
        "made": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
    }


def _result_variables(result: Result) -> Json:
    """The template's variables that a result has and a bare graph lacks."""
    is_plan = result.command == "plan"
    failures, untried = ([], []) if is_plan else find_failures(result)
    drifted = {failure.outcome.ref for failure in failures if result.command == "status"}  # their cards show the diff
    changed = [o for o in result.objects if o.changes or o.action in (Action.REPLACE, Action.DELETE, Action.KEEP)]
    changed.sort(key=lambda outcome: -plan.ORDER.index(outcome.action) if outcome.action in plan.ORDER else 0)
    changed = [outcome for outcome in changed if outcome.ref not in drifted]
    is_many = sum(outcome.action is Action.CREATE for outcome in changed) > FOLD_ABOVE
    return {
        "has_trouble": bool(failures or untried),
        "has_changes": bool(changed),
        "failures": failures,
        "untried": untried,
        "not_made": {*untried, *(ref for failure in failures for ref in failure.skipped)},
        "shared_notes": shared_notes(result.objects),
        "timeline": timeline(result),
        "slowest": sorted(critical_steps(result), key=lambda step: -step.seconds)[:3],
        "changes": [o for o in changed if not (is_many and o.action is Action.CREATE)],
        "many_new": sorted((o for o in changed if is_many and o.action is Action.CREATE), key=lambda o: str(o.ref)),
    }


def diff_rows(outcome: Outcome) -> list[diff.Row]:
    rows = (row for change in outcome.changes for row in diff.rows(change))
    if outcome.action is not Action.CREATE:
        return list(rows)
    return [*islice(rows, MOST_NEW_ROWS), *(diff.Row(" ", "⋯") for _ in islice(rows, 1))]


def _node(ref: Ref, graph: Graph, outcome: Outcome | None, result: Result | None, outside: str) -> Json:
    node = graph.nodes.get(ref)
    fields = {"kind": printable(ref.kind), "namespace": printable(ref.namespace), "name": printable(ref.name)}
    if result and outcome:
        look = words.look(outcome)
        if result.command == "plan" and outcome.action:
            look = words.ACTIONS[outcome.action]._replace(words=outcome.action)
        said = [text for text in dict.fromkeys((outcome.reason, *outcome.details, *outcome.notes)) if text]
        lines = [printable(line) for text in said for line in text.expandtabs(4).splitlines()]
        return fields | present(
            mark=look.mark,
            colour=look.colour,
            state=look.words,
            origin=printable(outcome.origin),
            lines=lines,
            tags=_tags(outcome, result),
            started=outcome.started is not None and words.duration(outcome.started),
            timing=_timing(outcome, result),
        )
    if node and node.definition and not result:
        fields["colour"], fields["family"] = _family(ref)
    return fields | present(
        barrier=node and node.is_barrier,
        state=printable(outside),
        origin=node and node.definition and printable(str(node.definition.origin)),
    )


def _timing(outcome: Outcome, result: Result) -> str:
    if outcome.started is None:
        return ""
    verb = "not finished after" if outcome.finished is None else "took"
    return f"started at {words.duration(outcome.started)}, {verb} {words.duration(words.took(outcome, result.seconds))}"


def _family(ref: Ref) -> tuple[str, str]:
    """A colour and its meaning, where there is no state to show. What is slow to be ready stands out."""
    if starts_pods(ref):
        return "magenta", "workload"
    if ref.group_kind == kinds.CRD:
        return "cyan", "CRD"
    if ref.group_kind in (*kinds.WEBHOOKS, kinds.API_SERVICE):
        return "yellow", "webhook or API service"
    return ("dim", "other") if ref.group in kinds.BUILT_IN_GROUPS else ("green", "custom resource")


def _tags(outcome: Outcome, result: Result) -> list[str]:
    """The words that the rest of the page uses for the outcome, so that the search finds it by them."""
    tags = [] if outcome.settled or result.command == "plan" else ["not settled"]
    if result.command == "status":
        return [*tags, "drift"] if outcome.state is State.WAITING_FOR_UPGRADE else tags
    counts = words.count_actions([outcome], planned=result.command == "plan")
    return [*tags, *(look.words for look in counts), *filter(None, [outcome.action])]


def _legend(nodes: list[Json]) -> dict[str, str]:
    meanings = defaultdict[str, dict[str, None]](dict)
    for node in nodes:
        if meaning := node.get("family") or node.get("state"):
            meanings[node.get("colour", "dim")][meaning] = None
    return {colour: ", ".join(each) for colour, each in sorted(meanings.items(), key=lambda each: each[0] == "dim")}


def _groups(nodes: list[Json], many_clusters: bool) -> list[tuple[str, list[tuple[int, Json]]]]:
    """The rows of the map: a project's releases, or else namespaces."""
    groups = defaultdict(list)
    by_release = any("release" in node for node in nodes)
    clusters = list(dict.fromkeys(node.get("cluster", "") for node in nodes))
    for number, node in sorted(enumerate(nodes), key=lambda each: (each[1]["kind"], each[1]["name"])):
        if "barrier" not in node:
            name = node.get("release", "") if by_release else node["namespace"]
            groups[clusters.index(node.get("cluster", "")), name].append((number, node))
    nameless = "no release" if by_release else "cluster-wide"
    return [
        (f"{clusters[cluster]}: {name or nameless}" if many_clusters else name or nameless, members)
        for (cluster, name), members in sorted(groups.items())
    ]


def _printable_value(value: object) -> object:
    """Spells out control characters, which a browser hides or obeys. Autoescaping deals only with markup."""
    if isinstance(value, Ref | Message) or type(value) is str:
        return "\n".join(map(printable, str(value).expandtabs(4).split("\n")))
    return value


def _asset(name: str) -> str:
    return files("moorage.report").joinpath("page", name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"sha256-{b64encode(sha256(text.encode()).digest()).decode()}"
