"""The commands that need no cluster."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from moorage.engine.results import Outcome, Result
from moorage.errors import InputError
from moorage.graph.build import build
from moorage.graph.bundle import Bundle, expand
from moorage.graph.model import Graph
from moorage.health import judge as health
from moorage.health.rules import HealthRule, check_rules
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind, drop_nulls, has_nulls, schema_of
from moorage.manifest.definition import Definition, Json
from moorage.manifest.lint import refuse_errors
from moorage.manifest.manifest import Manifest
from moorage.manifest.scope import is_namespaced_offline
from moorage.manifest.shape import as_json, objects_in
from moorage.sources.read import aim, documents, read
from moorage.sources.spec import Sources, Target

Config = Mapping[str, Mapping[str, str]]


def load(*sources: str | Path | Sources, name: str | None = "release", namespace: str | None = "default") -> Manifest:
    """Read files, folders, URLs and `-`, rendering what needs it. Charts are told `name` and `namespace`.

    Their `lookup` finds nothing here: give `apply` the Sources instead, and it does.
    """
    paths = [each for each in sources if not isinstance(each, Sources)]
    groups = [each for each in sources if isinstance(each, Sources)] + ([Sources(paths)] if paths else [])
    return Manifest().append(*(read(group, lambda: Target.named(name, namespace)) for group in groups))


def render(
    source: Manifest | Sources,
    *,
    name: str | None = "release",
    namespace: str | None = None,
    platform: str | None = "none",
    config: Config | None = None,
) -> Manifest:
    """The final objects: configured, checked, and with flows expanded. Namespaces are filled in if one is given."""
    bundle, manifest, notes = _bundle(source, name, namespace, "", platform or "none", config or {})
    crds = {defined_kind(d.body): d.body for d in bundle.definitions if d.ref.group_kind == kinds.CRD}

    def final(definition: Definition) -> Definition:
        if not has_nulls(definition.body):
            return definition
        is_custom = definition.ref.group not in kinds.BUILT_IN_GROUPS
        schema = schema_of(crds.get(definition.ref.group_kind), definition.version) if is_custom else None
        return definition.with_body(drop_nulls(definition.body, schema))

    return manifest.with_definitions(map(final, bundle.objects), warnings=notes)


def dependencies(
    source: Manifest | Sources,
    *,
    name: str | None = "release",
    namespace: str | None = None,
    platform: str | None = "none",
    config: Config | None = None,
) -> Graph:
    """The graph that a first install follows."""
    return build(_bundle(source, name, namespace, "default", platform or "none", config or {})[0], "install")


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


def _bundle(
    source: Manifest | Sources, name: str | None, namespace: str | None, fallback: str, platform: str, config: Config
) -> tuple[Bundle, Manifest, tuple[str, ...]]:
    if isinstance(source, Sources):
        namespace = namespace or aim(source, None)[1]
        source = load(source, name=name, namespace=namespace)
    if not isinstance(source, Manifest):
        raise InputError(f"expected a Manifest or Sources, not {type(source).__name__}: see moorage.load")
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
