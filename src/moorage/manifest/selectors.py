"""Label selectors: as objects hold them, and as kubectl's -l spells them."""

import re
from collections.abc import Mapping

from moorage.errors import InputError
from moorage.manifest.definition import Json, mapping_at, mappings_at
from moorage.manifest.names import LABEL_VALUE, is_label_key

_WORD = r"[^\s,()=!<>]"
_REQUIREMENT = re.compile(
    rf"""\s*(?:
        !\s*(?P<absent>{_WORD}+)
      | (?P<key>{_WORD}+) (?:
            \s*(?P<sign>==|=|!=)\s*+(?P<value>{_WORD}*)
          | \s*(?P<comparison>[<>])\s*(?P<bound>[0-9]{{1,18}})
          | \s+(?P<membership>in|notin)\s*\((?P<values>[^()]*)\)
        )?
    )\s*(?:,(?=\s*\S)|\Z)""",
    re.VERBOSE,
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def matches(selector: Json, labels: Mapping[str, str]) -> bool:
    """Whether a LabelSelector selects these labels. An empty one selects everything."""
    return all(labels.get(key) == value for key, value in mapping_at(selector, "matchLabels").items()) and all(
        _holds(expression, labels) for expression in mappings_at(selector, "matchExpressions")
    )


def _holds(expression: Json, labels: Mapping[str, str]) -> bool:
    value = labels.get(str(expression.get("key")))
    values = given if isinstance(given := expression.get("values"), list) else []
    match expression.get("operator"):
        case "In":
            return value is not None and value in values
        case "NotIn":
            return value is None or value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as operator if len(values) == 1 and all(_INTEGER.fullmatch(str(n)) for n in (value, *values)):
            excess = int(str(value)) - int(values[0])
            return excess > 0 if operator == "Gt" else excess < 0
    return False


def parse_selector(text: str) -> Json:
    """The LabelSelector that text such as `app=web,tier in (a,b),!canary` stands for."""
    expressions, position = [], 0
    while text[position:].strip():
        found = _REQUIREMENT.match(text, position)
        expression = _expression(found) if found else None
        if not found or not expression:
            raise InputError(
                f"invalid label selector {text!r} at {text[position:].strip()!r}; "
                "expected something like app=web,tier!=db,env in (dev,test),!canary"
            )
        expressions.append(expression)
        position = found.end()
    return {"matchExpressions": expressions} if expressions else {}


def _expression(found: re.Match[str]) -> Json | None:
    key = found["absent"] or found["key"]
    operator = found["sign"] or found["comparison"] or found["membership"]
    values = [value.strip() for value in (found["value"] or found["bound"] or found["values"] or "").split(",")]
    if not is_label_key(key) or not all(map(LABEL_VALUE.allows, values)):
        return None
    if operator:
        return {"key": key, "operator": _OPERATORS[operator], "values": values}
    return {"key": key, "operator": "DoesNotExist" if found["absent"] else "Exists"}
