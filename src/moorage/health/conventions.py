"""Readiness of a custom resource by the conventions that most operators follow."""

from moorage.health.fields import READY, conditions_of, number_at, outdated, progressing, text_at
from moorage.health.state import Health
from moorage.health.vocabulary import Sense, sense_of
from moorage.manifest.definition import Json, mapping_at


def conventional_health(obj: Json) -> Health | None:
    """What the status says, or None if it says nothing."""
    status = mapping_at(obj, "status")
    if waiting := outdated(obj, number_at(status, "observedGeneration")):
        return waiting
    if ready := conditions_of(status).get("Ready"):
        return outdated(obj, ready.generation) or (READY if ready.true else progressing(str(ready)))
    if phase := text_at(status, "phase") or text_at(status, "state"):
        return READY if sense_of(phase) is Sense.GOOD else progressing(phase)
    return None
