"""The engine's commands on an Install's source, be that one release or a project."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Unpack

from moorage import aio
from moorage.engine.options import MAX_REVISIONS, ApplyOptions, ClusterOptions, PlanOptions
from moorage.engine.results import ProjectResult, Result
from moorage.manifest.definition import Definition, Origin
from moorage.manifest.durations import parse_duration
from moorage.manifest.manifest import Manifest
from moorage.operator.install import Install, Key
from moorage.operator.source import Fetched
from moorage.release.record import Content
from moorage.sources.project.sources import Sources


class Ran(NamedTuple):
    results: Sequence[Result]
    warnings: Sequence[str]


def releases_of(install: Install, source: Fetched) -> dict[Key, tuple[str, ...]]:
    """Each with its needs."""
    if not source.project:
        return {Key(install.target, install.key.name): ()}
    return {Key(each.namespace or install.target, each.name): each.needs for each in source.project.releases}


async def plan(install: Install, source: Fetched, options: ClusterOptions) -> Ran:
    if source.project:
        return _of_project(await aio.plan_project(source.project, **_for_project(options)), source)
    result = await aio.plan(install.key.name, source.sources, **_for_release(install, options))
    return Ran([result], result.warnings)


async def apply(install: Install, source: Fetched, options: ClusterOptions) -> Ran:
    if source.project:
        return _of_project(await aio.apply_project(source.project, **_for_project(options)), source)
    spec = install.spec
    result = await _deploy(
        install.key.name,
        spec.flow,
        source.sources,
        **_for_release(install, options),
        on_failure=spec.on_failure,
        stable_for=parse_duration(spec.stable_for),
    )
    return Ran([result], result.warnings)


async def restore(install: Install, release: Key, number: int, content: Content, options: ClusterOptions) -> Result:
    """Put a recorded revision back, which needs no source."""
    definitions = (Definition.of(body, Origin(f"revision {number}")) for body in content.objects)
    placed: ClusterOptions = {**options, "namespace": release.namespace}
    return await _deploy(
        release.name,
        install.spec.flow,
        Manifest(definitions, charts=content.charts, decrypted=content.decrypted),
        **placed,
        platform="none",  # what it changed is in the record, and so is the config
        prune=False,
        wait=False,
        allow_empty=True,
        keep_revisions=MAX_REVISIONS,  # it makes none, so it drops none
        ignore_paths=content.settings.ignore_paths,
        roll_on_config=content.settings.roll_on_config,
        health_rules=content.settings.health_rules,
    )


async def _deploy(name: str, flow: str, source: Manifest | Sources, **options: Unpack[ApplyOptions]) -> Result:
    return await (aio.run_flow(name, flow, source, **options) if flow else aio.apply(name, source, **options))


def _for_release(install: Install, options: ClusterOptions) -> PlanOptions:
    spec = install.spec
    shape = PlanOptions(config=spec.config, platform=spec.platform, prune=spec.prune, create_namespace=True)
    return {**options, **shape}


def _for_project(options: ClusterOptions) -> ClusterOptions:
    """Each release has its own timeout, over which a keyword would win."""
    rest = options.copy()
    del rest["timeout"]
    return rest


def _of_project(result: ProjectResult, source: Fetched) -> Ran:
    def warnings() -> Iterator[str]:
        # The status tells of releases that have left, knowing which of them another Install has taken.
        yield from (each for each in result.warnings if "to remove it: moorage delete" not in each)
        for release in result.releases:
            for each in release.warnings:  # the Install's values go to every release, with a chart or without
                if not (source.sources.values and each.startswith("--values has no effect")):
                    yield f"release {release.release}: {each}"

    return Ran(result.releases, list(warnings()))
