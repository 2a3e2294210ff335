"""Rendering charts so that the same chart and values are no change, whatever they generate."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

import msgspec

from moorage.manifest.generated import generated_anew, generated_checksums, is_reproduced
from moorage.manifest.manifest import Manifest
from moorage.platforms.configure import Config
from moorage.release.record import Settings, digest_of

Rendering = tuple[Manifest, tuple[str, ...]]  # configured, and with notes on that
# If given True, it renders each chart that is as the latest revision has it for the .Release that it had then.
Render = Callable[[bool], Awaitable[Rendering]]

MOST_RENDERINGS = 3  # two may agree by chance on a small random number


async def stable_rendering(
    render: Render, latest: Callable[[], Awaitable[Manifest]], settings: Settings, config: Config
) -> Rendering:
    """The latest revision's manifest if the sources give it again, or else one for the next revision."""
    first, notes = await render(True)
    if not first.charts:
        return first, notes
    stored = await latest()
    options = digest_of([settings, {name: dict(values) for name, values in config.items()}])
    is_asked_again = _inputs(first) == _inputs(stored) and all(chart.options == options for chart in stored.charts)
    if is_asked_again and await _stands(stored, first, render):
        return _as_read(stored, first), notes
    if _inputs(first) & _inputs(stored):
        first, notes = await render(False)
    second, _ = await render(False)
    if stored.charts or any(chart.upgrade for chart in first.charts):
        notes += tuple(generated_anew(first, second))
    checksums = generated_checksums(first, second)
    charts = (msgspec.structs.replace(chart, options=options, checksums=checksums) for chart in first.charts)
    return Manifest(first.definitions, warnings=first.warnings, empty_sources=first.empty_sources, charts=charts), notes


def _inputs(manifest: Manifest) -> set[str]:
    return {chart.inputs for chart in manifest.charts}


async def _stands(stored: Manifest, first: Manifest, render: Render) -> bool:
    renderings = [first]
    while not is_reproduced(stored, renderings):
        if len(renderings) == MOST_RENDERINGS:
            return False
        renderings.append((await render(True))[0])
    return True


def _as_read(stored: Manifest, read: Manifest) -> Manifest:
    """So that messages name the templates, and not the revision."""
    origins = {each.ref: each.origin for each in read.definitions}
    definitions = (replace(each, origin=origins.get(each.ref, each.origin)) for each in stored.definitions)
    return Manifest(definitions, warnings=read.warnings, empty_sources=read.empty_sources, charts=stored.charts)
