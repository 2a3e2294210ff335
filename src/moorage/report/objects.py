"""The objects of the HTML report as data for its script: a numbered node for each, and the edges between them."""

from collections import defaultdict
from collections.abc import Mapping

from moorage.engine.results import Outcome, Result
from moorage.graph.model import Graph
from moorage.health.state import State
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref
from moorage.report import words
from moorage.report.document import present
from moorage.report.drawings import arrows
from moorage.report.lines import printable
from moorage.report.stages import appearances, forecast, runs_by_node, stage_numbers, starts_pods
from moorage.report.timeline import critical_steps
from moorage.report.tree import outsiders

OUTSIDE = "prerequisites from elsewhere"


class Objects:
    """Collects the nodes of each cluster. Barriers, a hook's second run and outside prerequisites are no objects."""

    def __init__(self) -> None:
        self.nodes: list[Json] = []
        self.edges: list[tuple[int, int, str, bool]] = []
        self.paths: list[list[int]] = []

    @property
    def count(self) -> int:
        return sum(not node.keys() & {"barrier", "repeats", "outside"} for node in self.nodes)

    def add(self, graph: Graph, result: Result | None, owners: Mapping[Ref, str]) -> dict[Ref, int]:
        """Adds one cluster's nodes, and returns their numbers."""
        outcomes = {outcome.ref: outcome for outcome in result.objects} if result else {}
        index = {ref: number for number, ref in enumerate({**graph.nodes, **outcomes}, len(self.nodes))}
        runs, turns = runs_by_node(result) if result else {}, appearances(graph)
        repeats = {ref: first for first, refs in turns.items() for ref in refs if ref != first and first in index}
        stages, outside = stage_numbers(graph, outcomes.values()), outsiders(graph)

        def node_at(ref: Ref, moment: float | None) -> Ref:
            """The node of the object's latest run that had started by then."""
            starts = ((each, runs[each].started) for each in reversed(turns.get(ref, ())) if each in runs)
            return next((each for each, start in starts if start is not None and start <= (moment or 0)), ref)

        if result:
            last = {ref: node_at(run.released_by.parent, run.started) for ref, run in runs.items() if run.released_by}
            path = [node_at(step.outcome.ref, step.start) for step in critical_steps(result)]
        else:
            last, path, _ = forecast(graph)
        for ref in index:
            node, run = graph.nodes.get(ref), runs.get(ref)
            fields: Json = {key: printable(getattr(ref, key)) for key in ("kind", "namespace", "name")}
            fields["stage"] = stages[ref]
            if result and run:
                fields |= _of_outcome(outcomes.get(ref, run), result)
                fields |= present(started=run.started is not None and words.duration(run.started))
            elif node and node.definition and not result:
                fields["colour"], fields["family"] = _family(ref)
                fields["origin"] = printable(str(node.definition.origin))
            elif node and node.is_barrier:
                fields["barrier"] = True
            else:
                fields |= present(outside=True, state=printable(outside.get(ref, "")))
            if ref in repeats:
                fields["repeats"] = index[repeats[ref]]
            if ref in last and last[ref] in index:
                fields["last"] = index[last[ref]]
                fields |= present(why=run and run.released_by and printable(run.released_by.reason))
            release = owners.get(repeats.get(ref, ref), "")
            self.nodes.append(
                fields | present(release=printable(release), cluster=result and printable(result.context))
            )
        self.edges += arrows(graph, index)
        self.paths.append([index[ref] for ref in path])
        return index

    def groups(self, *, many_clusters: bool) -> list[tuple[str, list[tuple[int, Json]]]]:
        """The groups of the list, which are also the rows of the map: a project's releases, or else namespaces."""
        groups = defaultdict(list)
        by_release = any("release" in node for node in self.nodes)
        clusters = list(dict.fromkeys(node.get("cluster", "") for node in self.nodes))
        for number, node in sorted(enumerate(self.nodes), key=lambda each: (each[1]["kind"], each[1]["name"])):
            if not node.keys() & {"barrier", "repeats"}:
                name = OUTSIDE if "outside" in node else node.get("release", "") if by_release else node["namespace"]
                groups[clusters.index(node.get("cluster", "")), "outside" in node, name].append((number, node))
        nameless = "no release" if by_release else "cluster-wide"
        return [
            (f"{clusters[cluster]}: {name or nameless}" if many_clusters else name or nameless, members)
            for (cluster, _, name), members in sorted(groups.items())
        ]

    def legend(self) -> dict[str, str]:
        """What each colour of the map means."""
        meanings = defaultdict[str, dict[str, None]](dict)
        for node in self.nodes:
            if meaning := node.get("family") or node.get("state"):
                meanings[node.get("colour", "dim")][meaning] = None
        ordered = sorted(meanings.items(), key=lambda each: each[0] == "dim")
        return {colour: ", ".join(each) for colour, each in ordered}


def _of_outcome(outcome: Outcome, result: Result) -> Json:
    look = words.look(outcome)
    if result.command == "plan" and outcome.action:
        look = words.ACTIONS[outcome.action]._replace(words=outcome.action)
        look = words.TEMPORARY if words.is_passing(outcome) else look
    said = [text for text in dict.fromkeys((outcome.reason, *outcome.details, *outcome.notes)) if text]
    return present(
        mark=look.mark,
        colour=look.colour,
        state=look.words,
        origin=printable(outcome.origin),
        lines=[printable(line) for text in said for line in text.expandtabs(4).splitlines()],
        tags=_tags(outcome, result),
        hook=outcome.hook and f"{words.hook_mark(outcome)} at {', '.join(outcome.hook)}",
        timing="; then ".join(_timing(run, result) for run in outcome.runs),
    )


def _timing(run: Outcome, result: Result) -> str:
    verb = "not finished after" if run.finished is None else "took"
    return f"started at {words.duration(run.started or 0)}, {verb} {words.duration(words.took(run, result.seconds))}"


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
    return [*tags, *(look.words for look in counts), *filter(None, [outcome.action, words.hook_mark(outcome)])]
