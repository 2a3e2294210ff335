"""What became of a lock's pins, and which have newer versions."""

from collections.abc import Iterator

from moorage.engine.results import Action
from moorage.manifest.definition import Json
from moorage.report.document import present
from moorage.report.lines import Line
from moorage.report.words import ACTIONS, counted
from moorage.sources.pins.lock import LockResult


def lock_lines(locked: LockResult) -> Iterator[Line]:
    yield from change_lines(locked)
    pins = counted(len({pin.asked for pin in locked.pins}), "remote source")
    yield ("✓", "green"), f" {locked.path} pins {pins}", "" if locked.changes else "; no pin changed"


def change_lines(locked: LockResult) -> Iterator[Line]:
    for before, after in locked.changes:
        action = Action.CREATE if not before else Action.UPDATE if after else Action.DELETE
        pins = [pin for pin in (before, after) if pin]
        versions, where = " → ".join(pin.resolved for pin in pins), ", ".join(pins[0].environments)
        yield ACTIONS[action].span, f" {pins[0]}  ", (versions, "bold"), f" in {where}" if where else ""


def lock_document(locked: LockResult) -> Json:
    changes = [present(before=before, after=after) for before, after in locked.changes]
    return {"path": locked.path, "pins": locked.pins, "changes": changes}
