"""What became of a lock's pins, and which sources have newer versions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from moorage.engine.results import Action
from moorage.manifest.definition import Json
from moorage.report.document import present, result_document
from moorage.report.lines import BLANK, Line
from moorage.report.tables import table
from moorage.report.words import ACTIONS, counted, error, some

if TYPE_CHECKING:
    from moorage.engine.commands.base.promote import PromotionResult
    from moorage.sources.pins.lock import LockResult
    from moorage.sources.pins.outdated import SourceVersions


def lock_lines(locked: LockResult) -> Iterator[Line]:
    yield from _change_lines(locked)
    pins = counted(len({pin.asked for pin in locked.pins}), "remote source")
    yield ("✓", "green"), f" {locked.path} pins {pins}", "" if locked.changes else "; no pin changed"


def promotion_lines(promotion: PromotionResult) -> Iterator[Line]:
    locked, env = promotion.lock, promotion.env
    yield from (BLANK, *_change_lines(locked))
    if not promotion.ok:
        yield ("✗", "red"), f" {locked.path} is unchanged, since {env} cannot be rendered with these pins"
    elif not locked.changes:
        yield ("✓", "green"), f" No pin of {env} changes"
    elif promotion.written:
        yield ("✓", "green"), f" Wrote {locked.path}. To deploy it, start with `moorage plan -e {env} --out {env}.plan`"
    else:
        yield (f"{locked.path} is unchanged, since this was a dry run",)


def _change_lines(locked: LockResult) -> Iterator[Line]:
    for before, after in locked.changes:
        action = Action.CREATE if not before else Action.UPDATE if after else Action.DELETE
        pins = [pin for pin in (before, after) if pin]
        versions = [pin.resolved for pin in pins]
        if len(set(versions)) < len(pins):  # the version was published again, with other content
            versions = [f"{pin.resolved} ({pin.short_digest})" for pin in pins]
        scope = ("for", pins[0].releases), ("in", pins[0].environments)
        where = "".join(f" {word} {some(names)}" for word, names in scope if names)
        yield ACTIONS[action].span, f" {pins[0]}  ", (" → ".join(versions), "bold"), where


def outdated_lines(sources: Sequence[SourceVersions]) -> Iterator[Line]:
    if not sources:
        yield ("There is no remote source.",)
        return
    header = "RELEASE", "ENVIRONMENT", "SOURCE", "WANTED", "PINNED", "ALLOWED", "NEWEST"
    rows = [
        (some(each.releases, 3), some(each.environments), each.source, each.wanted, each.pinned)
        + (("cannot be checked", "") if each.error else (each.allowed, each.newest))
        for each in sources
    ]
    shown = [index for index in range(len(header)) if any(row[index] for row in rows)]
    title, *lines = table(tuple(header[i] for i in shown), [tuple(row[i] or "-" for i in shown) for row in rows])
    yield "  ", *title
    for each, line in zip(sources, lines, strict=True):
        yield ("✗ ", "red") if each.error else ("↑ ", "yellow") if each.is_outdated else ("✓ ", "green"), *line
    yield BLANK
    yield from (line for text in dict.fromkeys(each.error for each in sources if each.error) for line in error(text))
    if any(each.pinned not in ("", each.allowed) and not each.error for each in sources):
        yield ("`moorage lock --update` pins what is allowed, and with -e does so in one environment.",)
    if any(each.allowed != each.newest for each in sources):
        yield ("For a version beyond what is allowed, change what is wanted.",)
    if not any(each.error or each.is_outdated for each in sources):
        yield ("Everything is up to date.",)


def lock_document(locked: LockResult) -> Json:
    changes = [present(before=before, after=after) for before, after in locked.changes]
    return {"path": locked.path, "pins": locked.pins, "changes": changes}


def promotion_document(promotion: PromotionResult) -> Json:
    return result_document(promotion) | {"written": promotion.written, "lock": lock_document(promotion.lock)}


def outdated_document(sources: Sequence[SourceVersions]) -> Json:
    return {"sources": [present(**msgspec.structs.asdict(each)) | {"outdated": each.is_outdated} for each in sources]}
