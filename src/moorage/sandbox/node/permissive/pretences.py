"""Saying what was pretended: in an Event, and in a file that outlasts the Event and its namespace."""

from pathlib import Path

from moorage.manifest.definition import Json, Ref
from moorage.sandbox.launch import PRETENDED
from moorage.sandbox.node.kubelet import record_event
from moorage.sandbox.node.mirror import View

PATIENCE = 2.0  # seconds for the real thing to come, and between looks at rights, which no watch reports

_said: set[tuple[str, str]] = set()


async def pretend(view: View, obj: Json, what: str) -> None:
    """Call it before acting, so that whoever sees the effect can find the cause."""
    if (said := (obj["metadata"]["uid"], what)) in _said:
        return
    await record_event(view, obj, "Normal", "Pretended", what)
    _said.add(said)
    with Path(PRETENDED).open("a") as log:
        log.write(f"{Ref.of(obj)}: {what}\n")


def is_going(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]
