"""The commands that need no cluster."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.engine.results import Outcome, Result
from moorage.errors import InputError
from moorage.graph.build import build
from moorage.graph.bundle import Bundle, expand
from moorage.graph.model import Graph
from moorage.graph.releases import split
from moorage.health import judge as health
from moorage.health.rules import HealthRule, check_rules
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind, drop_nulls, has_nulls, schema_of
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.lint import refuse_errors
from moorage.manifest.manifest import Manifest
from moorage.manifest.markers import policy_of
from moorage.manifest.scope import is_namespaced_offline
from moorage.manifest.shape import as_json, objects_in
from moorage.manifest.versions import Assumed
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.project.model import Project
from moorage.sources.project.sources import Sources, Target
from moorage.sources.render.given import hiding
from moorage.sources.render.read import aim, documents, read

if TYPE_CHECKING:
    from moorage.engine.commands.offline import OfflineProject

Config = Mapping[str, Mapping[str, str]]


def load(*sources: str | Path | Sources, name: str | None = "release", namespace: str | None = "default") -> Manifest:
    """Read files, folders, URLs and `-`, rendering what needs it. Charts are told `name` and `namespace`.

    Their `lookup` finds nothing here: give `apply` the Sources instead, and it does.
    """
    paths = [each for each in sources if not isinstance(each, Sources)]
    groups = [each for each in sources if isinstance(each, Sources)] + ([Sources(paths)] if paths else [])
    return Manifest().append(*(read(group, lambda: Target.named(name, namespace)) for group in groups))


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

    A project gives those of all its releases, or of the selected one, on its first context.
    Charts see `kube_version` and `api_versions` in their capabilities.
    """
    assumed = Assumed.of(kube_version, api_versions)
    if isinstance(source, Project):
        return _render_project(_read_project(source, namespace, platform, config, assumed))
    bundle, manifest, notes = _bundle(source, name, namespace, "", platform or "none", config or {}, assumed)
    return manifest.with_definitions(_final(bundle.objects, bundle.definitions), warnings=notes)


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
    """The graph that a first install follows. To a project's selected release, its siblings' objects are outside."""
    assumed = Assumed.of(kube_version, api_versions)
    if not isinstance(source, Project):
        bundle, _, _ = _bundle(source, name, namespace, "default", platform or "none", config or {}, assumed)
        return build(bundle, "install")
    project = _read_project(source, namespace, platform, config, assumed)
    graph = project.graph()
    if not (selected := source.selected):
        return graph
    part = split(graph, list(project.rendered))[selected]
    # What no release defines goes with the first that waits for it, and must not pass for that sibling's.
    outside = {ref: replace(node, release=selected) for ref, node in part.nodes.items() if graph.nodes[ref].external}
    return replace(part, nodes={**part.nodes, **outside})


def judge(objects: Sources | Iterable[Json], *, health_rules: Sequence[HealthRule] = ()) -> Result:
    """The state of live objects as given, in their order."""
    check_rules(health_rules)
    if isinstance(objects, Sources):
        given = documents(objects, Target.named)
    else:
        given = [definition for each in objects for definition in objects_in(as_json(each))]

    def outcome(live: Definition) -> Outcome:
        state, reason = health.judge(live.body, rules=health_rules)
        return Outcome(live.ref, live.body["apiVersion"], state, reason, settled=state.settled, origin=str(live.origin))

    return Result("health", tuple(map(outcome, given)))


def _final(objects: Iterable[Definition], known: Iterable[Definition]) -> Iterator[Definition]:
    """Without the nulls that an apply would leave out, which the CRDs among `known` have a say in."""
    crds = {defined_kind(d.body): d.body for d in known if d.ref.group_kind == kinds.CRD}
    for definition in objects:
        if has_nulls(definition.body):
            is_custom = definition.ref.group not in kinds.BUILT_IN_GROUPS
            schema = schema_of(crds.get(definition.ref.group_kind), definition.version) if is_custom else None
            definition = definition.with_body(drop_nulls(definition.body, schema))
        yield definition


def _read_project(
    project: Project, namespace: str | None, platform: str | None, config: Config | None, assumed: Assumed
) -> "OfflineProject":
    from moorage.engine.commands.offline import OfflineProject  # slow to import, with asyncio

    keywords = {"namespace": namespace, "config": config, "platform": None if platform == "none" else platform}
    return OfflineProject(project, project.stages[0][0], {k: v for k, v in keywords.items() if v}, assumed, Fetcher())


def _render_project(project: "OfflineProject") -> Manifest:
    """What several releases share stands once, with the labels and annotations of all."""
    bundles = project.bundles("")
    chosen = {name: bundles[name] for name in project.chosen}
    project.shares(chosen)
    objects: dict[tuple[Ref, str], Definition] = {}
    for bundle in chosen.values():
        for node, each in zip(bundle.definitions, bundle.objects, strict=True):
            first = objects.get(key := (each.ref, node.ref.name))
            if not first or policy_of(first.body).external:
                objects[key] = each
            elif not bundle.policies[node.ref].external:
                labels, annotations = each.labels | first.labels, each.annotations | first.annotations
                objects[key] = first.with_metadata(labels=labels or None, annotations=annotations or None)
    known = (definition for bundle in bundles.values() for definition in bundle.definitions)
    manifests = [read for name in chosen if isinstance(read := project.rendered[name].manifest, Manifest)]
    nothing = Manifest().append(*(each.with_definitions(()) for each in manifests))
    return nothing.with_definitions(_final(objects.values(), known))


def _bundle(
    source: Manifest | Sources,
    name: str | None,
    namespace: str | None,
    fallback: str,
    platform: str,
    config: Config,
    assumed: Assumed,
) -> tuple[Bundle, Manifest, tuple[str, ...]]:
    if isinstance(source, Sources):
        namespace = namespace or aim(source, None)[1]
        source = read(source, lambda: replace(Target.named(name, namespace), **assumed._asdict()))
    if not isinstance(source, Manifest):
        raise InputError(f"expected a Manifest or Sources, not {type(source).__name__}: see moorage.load")
    with hiding(source.decrypted):
        manifest, notes = _configured(source, platform, config, namespace or "default")
        is_namespaced = is_namespaced_offline(manifest.definitions)
        bundle = expand(manifest, namespace=namespace or fallback, is_namespaced=is_namespaced)
        refuse_errors(bundle.objects)
    return bundle, manifest, notes


def _configured(manifest: Manifest, platform: str, config: Config, namespace: str) -> tuple[Manifest, tuple[str, ...]]:
    if platform in ("none", "auto") and not config:
        return manifest, ()
    import asyncio  # these take a quarter of a second, which most renders need not spend
    from concurrent.futures import ThreadPoolExecutor

    from moorage.platforms.configure import choose, configure
    from moorage.platforms.platform import Site

    async def run() -> tuple[Manifest, tuple[str, ...]]:
        return await configure(Site(None, None, manifest, namespace=namespace), await choose(platform, None), config)

    with ThreadPoolExecutor(1) as thread:  # the caller may be in an event loop of its own
        return thread.submit(asyncio.run, run()).result()
