"""A status that says "ready" the way a kind does, and that its CRD accepts."""

from typing import Any

from moorage.health.conventions import phase_health
from moorage.health.families import Known
from moorage.health.fields import READY
from moorage.health.vocabulary import runs_once
from moorage.manifest.definition import Json, mapping_at, mappings_at
from moorage.sandbox.node.stages import now

_CONTROLLER = "sandbox.moorage.dev/simulated"
_BLANKS: Json = {"object": {}, "array": [], "string": "", "integer": 0, "number": 0, "boolean": False}


def known_by_default(schema: Json) -> Known | None:
    """How a kind reports, if its CRD gives each new object a status that stands until a controller has seen it."""
    default = mapping_at(schema, "default")
    if conditions := mappings_at(default, "conditions"):
        return Known(needs=tuple(str(each.get("type")) for each in conditions))
    return next((Known(phase=(name,)) for name in ("phase", "state") if name in default), None)


def ready_status(obj: Json, known: Known, schema: Json, generation: int) -> Json:
    def true(name: str) -> Json:
        time = now()
        said = {"type": name, "status": "True", "reason": "Pretended", "message": "The sandbox pretends this."}
        return said | {"observedGeneration": generation, "lastTransitionTime": time, "lastUpdateTime": time}

    status: Json = {"observedGeneration": generation}
    if known.phase:
        status |= _phase(known.phase, schema, once=runs_once(obj["kind"]))
    elif mapping_at(schema, "properties", "parents"):  # a report from each parent takes the place of conditions
        report = {"controllerName": _CONTROLLER, "conditions": [true("Accepted")]}
        status["parents"] = [{"parentRef": parent} | report for parent in mappings_at(obj, "spec", "parentRefs")]
    else:
        status["conditions"] = [true(name) for name in known.needs or ("Ready",)]
    fitted: Json = _fitted(status, schema)
    return fitted


def _phase(path: tuple[str, ...], schema: Json, *, once: bool) -> Json:
    inner = mapping_at(schema, "properties", path[0])
    if path[1:]:
        return {path[0]: _phase(path[1:], inner, once=once)}
    words = inner.get("enum") or ("Healthy", "Succeeded")
    return {path[0]: next((word for word in words if phase_health(word, once=once) == READY), words[0])}


def _fitted(value: Any, schema: Json) -> Any:
    """Add the fields that the schema requires. The server itself drops those that the schema has no place for."""
    if isinstance(value, list):
        return [_fitted(item, mapping_at(schema, "items")) for item in value]
    if not isinstance(value, dict):
        return str(value) if schema.get("type") == "string" else value
    fields = mapping_at(schema, "properties")
    blanks = {name: _blank(mapping_at(fields, name)) for name in schema.get("required", ())}
    return {name: _fitted(item, mapping_at(fields, name)) for name, item in (blanks | value).items()}


def _blank(schema: Json) -> Any:
    if schema.get("format") == "date-time":
        return now()
    if "enum" in schema:
        return schema["enum"][0]
    return schema.get("default", schema.get("minimum", _BLANKS[schema.get("type", "string")]))
