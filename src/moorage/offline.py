"""The commands that need no cluster."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from moorage.engine.commands.offline import OfflineProject, settle_ownership
from moorage.engine.redact import Redactor
from moorage.engine.results import Outcome, Result
from moorage.errors import InputError
from moorage.graph.bundle import Bundle
from moorage.graph.model import Graph
from moorage.graph.releases import merged, split
from moorage.health import judge as health
from moorage.health.rules import HealthRule, check_rules
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind, drop_nulls, has_nulls, schema_of
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.manifest import Manifest
from moorage.manifest.markers import policy_of
from moorage.manifest.shape import as_json, objects_in
from moorage.manifest.versions import Assumed
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import resolve
from moorage.sources.fetch.snapshot import Snapshot
from moorage.sources.project.model import Project
from moorage.sources.project.sources import Sources
from moorage.sources.render import traced as rendering
from moorage.sources.render.facts import Facts
from moorage.sources.render.values_from import at_hand, lacking, with_values_from

Config = Mapping[str, Mapping[str, str]]


def load(*sources: str | Path | Sources, name: str | None = "release", namespace: str | None = "default") -> Manifest:
    """Read files, folders, URLs and `-`, rendering what needs it. Charts are told `name` and `namespace`.

    Their `lookup` finds nothing here: give `apply` the Sources instead, and it does.
    """
    paths = [each for each in sources if not isinstance(each, Sources)]
    groups = [each for each in sources if isinstance(each, Sources)] + ([Sources(paths)] if paths else [])
    facts, fetcher = Facts(name or "release", namespace or "default"), Fetcher()

    def read(group: Sources) -> Manifest:
        if (snapshot := resolve(group, fetcher)).unread:
            found = at_hand(snapshot, (), facts.namespace, fetcher)
            snapshot = with_values_from(snapshot, facts.namespace, found, fetcher)
        _refuse_stand_ins(snapshot)
        return rendering.render(snapshot, facts)

    return Manifest().append(*map(read, groups))


def render(
    source: Manifest | Sources | Project,
    *,
    name: str | None = "release",
    namespace: str | None = None,
    platform: str | None = "none",
    config: Config | None = None,
    kube_version: str | None = None,
    api_versions: Iterable[str] = (),
) -> Manifest:
    """The final objects: configured, checked, and with flows expanded. Namespaces are filled in if one is given.

    A project gives those of all its releases, or of the selected ones, on its first context.
    Charts see `kube_version` and `api_versions` in their capabilities.
    """
    project = _rendered(source, name, namespace, platform, config, Assumed.of(kube_version, api_versions))
    for each in project.chosen:
        with project.about(each):
            _refuse_stand_ins(project.releases[each].snapshot)
    manifests = project.manifests()
    bundles = project.bundles(manifests, "")
    chosen = {name: bundles[name] for name in project.chosen}
    for part in project.by_cluster(chosen):
        settle_ownership(part)
    known = (definition for bundle in bundles.values() for definition in bundle.definitions)
    remarks = Manifest().append(*(manifests[name].with_definitions(()) for name in chosen))
    return remarks.with_definitions(_final(_joined(chosen.values()), known))


def dependencies(
    source: Manifest | Sources | Project,
    *,
    name: str | None = "release",
    namespace: str | None = None,
    platform: str | None = "none",
    config: Config | None = None,
    kube_version: str | None = None,
    api_versions: Iterable[str] = (),
) -> Graph:
    """The graph that a first install follows. The objects of releases that are not selected are outside it."""
    if isinstance(source, Project):
        source = source.without_keys()
    project = _rendered(source, name, namespace, platform, config, Assumed.of(kube_version, api_versions))
    manifests, redactor = project.manifests(), Redactor()
    for manifest in manifests.values():
        redactor.learn_manifest(manifest)
    graph = redactor.graph(project.graph(manifests))
    if not isinstance(source, Project) or source.standalone or not source.selection:
        return graph
    if not project.chosen:
        return Graph({}, ())
    parts = split(graph, list(project.releases))
    part = merged({name: parts[name] for name in project.chosen})
    # What no release defines goes with the first that waits for it, and must not pass for that sibling's.
    outside = {
        ref: replace(part.nodes[ref], release=name)
        for name in reversed(project.chosen)
        for ref in parts[name].nodes
        if graph.nodes[ref].external
    }
    return replace(part, nodes={**part.nodes, **outside})


def judge(objects: Sources | Iterable[Json], *, health_rules: Sequence[HealthRule] = ()) -> Result:
    """The state of live objects as given, in their order."""
    check_rules(health_rules)
    if isinstance(objects, Sources):
        given = rendering.render_traced(resolve(objects, Fetcher()), Facts()).definitions
    else:
        given = [definition for each in objects for definition in objects_in(as_json(each))]

    def outcome(live: Definition) -> Outcome:
        state, reason = health.judge(live.body, rules=health_rules)
        return Outcome(live.ref, live.body["apiVersion"], state, reason, settled=state.settled, origin=str(live.origin))

    return Result("health", tuple(map(outcome, given)))


def _refuse_stand_ins(snapshot: Snapshot) -> None:
    """Objects that may be deployed must not hold a stand-in for a password."""
    if cause := lacking(snapshot):
        raise InputError(cause)


def _final(objects: Iterable[Definition], known: Iterable[Definition]) -> Iterator[Definition]:
    """Drops the nulls that an apply would leave out, which depends on the CRDs among `known`."""
    crds = {defined_kind(d.body): d.body for d in known if d.ref.group_kind == kinds.CRD}
    for definition in objects:
        if has_nulls(definition.body):
            is_custom = definition.ref.group not in kinds.BUILT_IN_GROUPS
            schema = schema_of(crds.get(definition.ref.group_kind), definition.version) if is_custom else None
            definition = definition.with_body(drop_nulls(definition.body, schema))
        yield definition


def _rendered(
    source: Manifest | Sources | Project,
    name: str | None,
    namespace: str | None,
    platform: str | None,
    config: Config | None,
    assumed: Assumed,
) -> OfflineProject:
    project = source if isinstance(source, Project) else Project.of(name or "release", source)
    keywords = {"namespace": namespace, "config": config, "platform": None if platform == "none" else platform}
    return OfflineProject(
        project, next(project.contexts_to_visit()), {k: v for k, v in keywords.items() if v}, assumed, Fetcher()
    )


def _joined(bundles: Iterable[Bundle]) -> Iterable[Definition]:
    """An object that several releases share stands once, with the labels and annotations of all."""
    objects: dict[tuple[Ref, str], Definition] = {}
    for bundle in bundles:
        for node, each in zip(bundle.definitions, bundle.objects, strict=True):
            first = objects.get(key := (each.ref, node.ref.name))
            if not first or policy_of(first.body).external:
                objects[key] = each
            elif not bundle.policies[node.ref].external:
                labels, annotations = each.labels | first.labels, each.annotations | first.annotations
                objects[key] = first.with_metadata(labels=labels or None, annotations=annotations or None)
    return objects.values()
