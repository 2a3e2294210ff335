"""JSON Schema with Kubernetes' keywords, and its errors in lint's words. None of them shows the value at fault."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import re2  # type: ignore[import-untyped]
from jsonschema import Draft4Validator, Draft6Validator, ValidationError, validators

from moorage.errors import did_you_mean, first_few
from moorage.manifest.definition import Json, mapping_at
from moorage.manifest.findings import Fault
from moorage.manifest.paths import Field
from moorage.manifest.shape import type_name
from moorage.manifest.validity import PARAMETER
from moorage.schemas.custom import PRUNES
from moorage.schemas.formats import FORMATS

_MOST_CHOICES = 12
_ANY_STRING = {"type": "string"}, {"type": ["string", "null"]}
_TYPE_NAMES = {"array": "a list", "integer": "an integer", "object": "a mapping"}
_UNITS = {"Length": "character", "Items": "item", "Properties": "key"}


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Any:
    """Compile the pattern with RE2, since the server's patterns are Go's. Return None if it is invalid."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        return None


def _pattern(_: Any, pattern: str, value: Any, schema: Json) -> Iterator[ValidationError]:
    if isinstance(value, str) and (compiled := _compiled(pattern)) and not compiled.search(value):
        yield ValidationError(f"does not match {pattern}")


def _format(_: Any, name: str, value: Any, schema: Json) -> Iterator[ValidationError]:
    if name in FORMATS and not FORMATS[name][0](value):
        yield ValidationError(f"is not {FORMATS[name][1]}")


def _list_type(_: Any, kind: str, value: Any, schema: Json) -> Iterator[ValidationError]:
    if not isinstance(value, list) or kind not in ("map", "set"):
        return
    keys, firsts = schema.get("x-kubernetes-list-map-keys") or (), dict[str, int]()
    for index, item in enumerate(value):
        identity = {key: each for key, each in mapping_at(item).items() if key in keys} if keys else item
        if identity != {} and (first := firsts.setdefault(json.dumps(identity, sort_keys=True), index)) != index:
            what = f"the {' and '.join(keys)} of " if keys else ""
            yield ValidationError(f"repeats {what}item {first}; keep one of them", path=[index])


def _properties(validator: Any, properties: Json, value: Any, schema: Json) -> Iterator[ValidationError]:
    """Passes over a string that only has to be one. Most fields are such, and jsonschema takes long for each."""
    if isinstance(value, dict):
        for key, own in properties.items():
            if key in value and not (isinstance(value[key], str) and own in _ANY_STRING):
                yield from validator.descend(value[key], own, path=key)


_OWN = {"pattern": _pattern, "format": _format, "x-kubernetes-list-type": _list_type}
_KEYWORDS = {**_OWN, "properties": _properties}
# OpenAPI's bounds are those of draft 4, but 1.0 is an integer to the server, as it is from draft 6 on.
_Validator = validators.extend(Draft4Validator, _KEYWORDS, type_checker=Draft6Validator.TYPE_CHECKER)  # type: ignore[no-untyped-call]


def faults(body: Json, schema: Json, *, is_template: bool) -> list[Fault]:
    """At most one for each field. The body is to have no nulls but those that its schema allows."""
    found: dict[Field, Fault] = {}
    for error in _Validator(schema).iter_errors(body):
        is_about_shape = error.validator in ("type", "required", "additionalProperties")
        is_unfilled = is_template and not is_about_shape and PARAMETER.search(str(error.instance))
        if error.instance is not None and not is_unfilled:
            for fault in _worded(error):
                found.setdefault(fault.field, fault)
    return list(found.values())


def _worded(error: Any) -> Iterator[Fault]:
    field, value = tuple(error.absolute_path), error.instance
    if error.validator == "additionalProperties":
        known = error.schema["properties"].keys()
        for key in (key for key in value if key not in known):
            near = did_you_mean(key, known - value.keys())
            if error.schema.get(PRUNES):
                yield Fault("unknown-field", (*field, key), f"is not a known field, and is dropped{near}", "warning")
            else:
                yield Fault("unknown-field", (*field, key), f"is not a known field{near}")
    elif error.validator == "required":
        yield from (Fault("missing-field", (*field, k), "is required") for k in error.validator_value if k not in value)
    elif error.validator == "type":
        yield Fault("wrong-type", field, _wrong_type(value, error.validator_value))
    else:
        yield Fault("invalid-value", field, error.message if error.validator in _OWN else _unmet(error))


def _wrong_type(value: Any, types: str | list[str]) -> str:
    allowed = [types] if isinstance(types, str) else [each for each in types if each != "null"]
    expected = " or ".join(_TYPE_NAMES.get(each, f"a {each}") for each in allowed)
    advice = "; put it in quotes" if allowed == ["string"] and isinstance(value, int | float) else ""
    return f"is {type_name(value)}, not {expected}{advice}"


def _unmet(error: Any) -> str:
    keyword, limit = error.validator, error.validator_value
    match keyword:
        case "enum":
            choices = [json.dumps(each, ensure_ascii=False) for each in limit]
            return f"must be one of {first_few(choices, _MOST_CHOICES)}"
        case "minimum":
            return f"must be {'more than' if error.schema.get('exclusiveMinimum') else 'at least'} {limit}"
        case "maximum":
            return f"must be {'less than' if error.schema.get('exclusiveMaximum') else 'at most'} {limit}"
        case "multipleOf":
            return f"must be a multiple of {limit}"
        case "not":
            return "has a form that its CRD rules out"
        case "anyOf" | "oneOf":
            amount = "exactly one" if keyword == "oneOf" else "at least one"
            names = [" with ".join(branch["required"]) for branch in limit]
            if all(names) and not any(branch["properties"] for branch in limit):
                return f"needs {amount} of {first_few(names, _MOST_CHOICES)}"
            return f"must have {amount} of the forms that its CRD lists under {keyword}"
    amount = "at least" if keyword.startswith("min") else "at most"
    return f"must have {amount} {limit} {_UNITS[keyword[3:]]}{'' if limit == 1 else 's'}"
