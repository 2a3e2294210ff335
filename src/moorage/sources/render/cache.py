"""Renderings, kept on disk by the digest of their inputs.

A digest is taken over whole structures, such as a snapshot's part and the facts, so a new field counts by itself.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import msgspec

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.chart import Chart
from moorage.manifest.definition import Definition, Origin
from moorage.manifest.shape import unwrapped
from moorage.sources.fetch.snapshot import File, HelmChart, Once, Snapshot
from moorage.sources.limits import Budget
from moorage.sources.process import Runner
from moorage.sources.render.facts import Facts, served_by
from moorage.sources.render.fingerprint import digest_with_code, helm_version
from moorage.sources.render.kustomize import kustomize_version
from moorage.sources.render.objects import written_parts

_SMALL_DOCUMENT_BYTES = 16 * 1024  # parsing less takes about as long as looking it up


class Rendering(msgspec.Struct, frozen=True):
    objects: list[Definition]
    charts: list[Chart] = []
    is_repeatable: bool = True  # neither the clock nor chance had a part in it

    def notices(self, api_versions: frozenset[str]) -> list[str]:
        return sorted(each for chart in self.charts for each in chart.notices(api_versions))


class _Entry(msgspec.Struct, frozen=True):
    rendering: Rendering
    used: Budget
    served: frozenset[str]  # the API versions that CRDs added


def cached_file(file: File, snapshot: Snapshot, budget: Budget) -> list[Definition]:
    """Keeps each large document by itself, so an edit of a bundle does not have its CRDs parsed again."""

    def moved(objects: Iterable[Definition], lines: int) -> list[Definition]:
        return [replace(each, origin=Origin(file.name, each.origin.line + lines)) for each in objects]

    def cached(text: str, line: int, objects: Iterable[Definition]) -> Iterable[Definition]:
        if len(text) < _SMALL_DOCUMENT_BYTES or file.lines is not None or not _may_cache(snapshot):
            return objects
        return moved(_cached(text, file.name, budget, lambda: Rendering(moved(objects, -line))).objects, line)

    return [each for part in written_parts(file, budget) for each in cached(*part)]


def cached_chart(
    part: HelmChart, snapshot: Snapshot, facts: Facts, budget: Budget, render: Callable[[], Rendering]
) -> Rendering:
    """A chart is always rendered if it can look up the cluster's objects, or has generated values to keep."""
    if facts.get or facts.earlier or facts.replayed or facts.secrets or not _may_cache(snapshot):
        return render()
    try:
        helm = helm_version(snapshot)
    except InputError:  # rendering says the same, and names the chart
        return render()
    is_confined = snapshot.sources.root is not None
    inputs = part, replace(facts, crds=(), own_crds=()), helm, snapshot.stand_ins, is_confined
    return _cached(inputs, part.name, budget, render, served_by(facts.crds))


def cached_build(
    inputs: object, name: str, runner: Runner, once: Once, build: Callable[[], list[Definition]]
) -> list[Definition]:
    """`inputs` holds every file of the copy that kustomize builds."""
    if _is_turned_off():
        return build()
    try:
        version = once("kustomize version", lambda: kustomize_version(name, runner))
    except InputError:  # the message may be about another kustomization
        return build()
    return _cached([inputs, version], name, runner.budget, lambda: Rendering(build())).objects


def _may_cache(snapshot: Snapshot) -> bool:
    return snapshot.may_cache and not snapshot.decrypted and not _is_turned_off()


def _is_turned_off() -> bool:
    return bool(os.environ.get("MOORAGE_NO_RENDER_CACHE"))


def _cached(
    inputs: object, name: str, budget: Budget, render: Callable[[], Rendering], served: frozenset[str] = frozenset()
) -> Rendering:
    """Of `served`, only what the chart asks about is an input. Its first entry tells what that is."""
    from moorage.sources.render import cache_entries  # most small runs need no cryptography, which is slow to import

    def load(digest: bytes) -> _Entry | None:
        data = cache_entries.load(digest)
        return None if data is None else msgspec.msgpack.decode(data, type=_Entry)

    try:
        entry = load(digest := digest_with_code(inputs))
    except UnicodeError:  # a file's name or a flag may be no valid text
        return render()
    if entry and entry.rendering.notices(entry.served ^ served):
        entry = load(digest := digest_with_code([digest, entry.rendering.notices(served)]))
    if entry:
        budget.add(entry.used, name)
        return entry.rendering
    before, rendering = replace(budget), render()
    if rendering.is_repeatable and not _hold_secrets(rendering.objects):
        with suppress(OverflowError, UnicodeError):  # MessagePack has no room for a huge number or half a character
            cache_entries.store(digest, msgspec.msgpack.encode(_Entry(rendering, budget.since(before), served)))
    return rendering


def _hold_secrets(objects: Iterable[Definition]) -> bool:
    secrets = (each.body for each in map(unwrapped, objects) if each.ref.group_kind == kinds.SECRET)
    return any(body.get("data") or body.get("stringData") for body in secrets)
