"""`moorage promote`: what a promotion changes in an environment's objects, and what it leaves different."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from moorage.engine.commands.base.changes import Changes
from moorage.engine.commands.base.sides import Rendering, Version
from moorage.engine.results import ProjectResult, Result
from moorage.engine.ssa.diff import differences
from moorage.errors import InputError, first_few
from moorage.manifest.paths import show_field, show_path
from moorage.manifest.values import set_by
from moorage.manifest.versions import Assumed
from moorage.messages import Message
from moorage.sources.fetch.layers import values_of
from moorage.sources.fetch.resolve import resolve
from moorage.sources.fetch.snapshot import HelmChart, Snapshot
from moorage.sources.pins.lock import LockResult
from moorage.sources.pins.promotion import Promotion
from moorage.sources.pins.survey import REPOSITORY
from moorage.sources.project.counterparts import context_pairs, counterparts
from moorage.sources.project.model import ProjectRelease, selected_in
from moorage.sources.project.selection import Selection

_SETTINGS = ("substitute", "ext_str", "ext_code", "tla_str", "tla_code")


@dataclass(frozen=True, kw_only=True)
class PromotionResult(ProjectResult):
    lock: LockResult  # as the promotion leaves it, or would
    written: bool  # false after a dry run, if no pin changes, or if a release cannot be rendered with its new pins


def promote(promotion: Promotion, selection: Selection, assumed: Assumed, *, dry_run: bool) -> PromotionResult:
    started, source, target = time.monotonic(), promotion.source, promotion.after
    lock = promotion.lock()  # refuses a lock that is out of step with the file, before anything is rendered
    rendering = Rendering({}, assumed, promotion.new.fetcher, None, promotion.old.fetcher)
    results = [
        replace(each, base="its old pins")
        for contexts in context_pairs(source, target)[: len(target.contexts)]
        for each in _results(promotion, contexts, selection, rendering)
    ]
    warnings = list(_left_out(promotion, selection))
    if any(each.controller for each in target.releases):
        warnings += map(_not_promoted, promotion.obstacles(REPOSITORY))
    is_written = bool(lock.changes) and not dry_run and all(each.ok for each in results)
    if is_written:
        lock.write()
    seconds = time.monotonic() - started
    return PromotionResult("plan", tuple(results), target.env, tuple(warnings), seconds, lock=lock, written=is_written)


def _results(
    promotion: Promotion, contexts: tuple[str, str], selection: Selection, rendering: Rendering
) -> Iterator[Result]:
    """Yields the selected releases on one context, and the others if the new pins reach them, as a CRD can."""
    source, target, context = promotion.source, promotion.after, contexts[1]
    base, head = rendering.both(promotion.before.on(context), target.on(context))
    changes = Changes(base, head, (f"with {target.env}'s pins", f"with {source.env}'s pins"))
    chosen = {each.name for each in selected_in(target.on(context), selection)}
    by_name = {each.name: each for each in source.on(contexts[0])}
    origins = {new.name: by_name[old] for old, new in counterparts(source, target, contexts).items()}
    for key, version in (head | base | head).items():
        result, name = changes.of(key), version.release.name
        is_broken = key in head and bool(head[key].error)
        if name not in chosen and not result.changed and not (is_broken and key in base and not base[key].error):
            continue
        if result.error and not is_broken:  # the promotion may be what mends the release
            result = replace(result, error="", warnings=(Message(result.error, "not-compared"),))
        notes = list(_moves(promotion, name))
        warnings = [*result.warnings, *map(_not_promoted, promotion.obstacles(name))]
        if name in chosen and (origin := origins.get(name)):
            warnings += map(_not_promoted, _other_images(origin, version.release, source.env, target.env))
            with suppress(InputError):  # what the source environment cannot read is no fault of the target's
                notes += _other_inputs(resolve(origin.sources, promotion.offering.fetcher), version, source.env)
        elif name in chosen:
            notes.append(f"{source.env} does not have this release, so it keeps its pins")
        if version.manifest is not None:  # otherwise the only note is that the release was not rendered
            notes += result.notes
        place = "/".join(filter(None, (context, result.context)))
        yield replace(result, notes=tuple(notes), warnings=tuple(warnings), context=place)


def _moves(promotion: Promotion, release: str) -> Iterator[str]:
    for old, new in promotion.moves(release):
        if old:
            yield f"{new.source} goes from {old.resolved} to {new.resolved}"
        else:
            yield f"{new.source} goes to {new.resolved}; it had no pin to compare with, so see `moorage diff --base`"


def _left_out(promotion: Promotion, selection: Selection) -> Iterator[Message]:
    """Yields a warning if the source has selected releases that the target does not."""
    source, target = promotion.source, promotion.after
    paired = {name for contexts in context_pairs(source, target) for name in counterparts(source, target, contexts)}
    chosen = (each.name for context in source.contexts for each in selected_in(source.on(context), selection))
    if names := [name for name in dict.fromkeys(chosen) if name not in paired]:
        yield _not_promoted(f"{source.env} has releases that are not enabled in {target.env}: {first_few(names, 10)}")


def _other_images(old: ProjectRelease, new: ProjectRelease, source: str, target: str) -> Iterator[str]:
    offered, own = old.sources.images, new.sources.images
    for name in sorted(name for name in {*offered, *own} if offered.get(name) != own.get(name)):
        there, here = (each.get(name, "nothing") for each in (offered, own))
        yield f"images sets {name} to {there} in {source}, and to {here} in {target}"


def _other_inputs(offered: Snapshot, version: Version, source: str) -> Iterator[str]:
    """Names what else differs, as it mostly should. A value may be secret, so only its key is named."""
    if not (own := version.snapshot):
        return
    there, here = _inputs(offered), _inputs(own)
    keys: dict[str, list[str]] = {}
    for what, key in (each for each in there | here if there.get(each) != here.get(each)):
        keys.setdefault(what, []).append(key)
    if parts := [f"{what} {first_few(names, 10)}".rstrip() for what, names in keys.items()]:
        yield f"these are not pins, and still differ from {source}: {'; '.join(parts)}"


def _inputs(snapshot: Snapshot) -> dict[tuple[str, str], Any]:
    """All that shapes a release but its pins and `images`, each by what it is and by its name."""
    sources = snapshot.sources
    inputs: dict[tuple[str, str], Any] = {("sources", each.name): True for each in snapshot.paths}
    for chart in (each for each in snapshot.parts if isinstance(each, HelmChart)):
        flags = [set_by(flag) for flag in chart.flags if flag.startswith("--set")]
        for values in *map(values_of, chart.values), *(merged for merged, _ in flags):
            inputs |= {("values", show_path(each.path)): each.after for each in differences({}, values)}
        inputs |= {("values", show_field(at)): value for _, replaced in flags for at, value in replaced.items()}
        inputs |= {("values", key): data for key, data in chart.set_files}
    for setting in _SETTINGS:
        variables = (getattr(sources, setting) or {}).items()
        inputs |= {("variables", name): value for name, value in variables if name not in ("env", "context")}
    inputs["patches", ""] = [(patch.target, file.data if file else patch.patch) for patch, file in snapshot.patches]
    return inputs


def _not_promoted(cause: str) -> Message:
    return Message(f"not promoted, since the project file fixes it: {cause}", "not-promoted")
