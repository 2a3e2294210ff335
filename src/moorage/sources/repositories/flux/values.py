"""A HelmRelease's values, from its ConfigMaps, its Secrets and its own spec."""

import re
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Json, Ref, blaming
from moorage.manifest.shape import copied
from moorage.sources.fetch.sops import secrets_in
from moorage.sources.fetch.sops_stand_ins import STAND_IN
from moorage.sources.project.sources import InlineValues
from moorage.sources.repositories.flux import inputs
from moorage.sources.repositories.flux.specs import HelmRelease, ValuesRef
from moorage.sources.repositories.translator import Reading
from moorage.sources.yaml.reader import decode, read_documents

MAX_INDEX = 65536  # as in Helm
MAX_STEPS = 30

_ASSIGNMENT = re.compile(r"((?:\\.|[^\\=,])+)=(?:\{((?:\\.|[^\\}])*)\},?|(?!\{)((?:\\.|[^\\,])*)(?:,|\Z))", re.DOTALL)
_STEP = re.compile(r"((?:\\.|[^\\.\[])+)|\[(\d{1,9})\]|\.", re.DOTALL)
_ITEM = re.compile(r"((?:\\.|[^\\,])*),", re.DOTALL)
_INTEGER = re.compile(r"0|[-+][0-9]{1,19}|[1-9][0-9]{0,18}")


def values_of(spec: HelmRelease, owner: Ref, reading: Reading) -> InlineValues:
    """Merges as Flux does, sharing mappings as it does: that decides whether a `targetPath` beats the inline values."""
    inline, result = copied(spec.values), dict[str, Any]()
    for given in spec.values_from:
        if (text := _text(given, owner, reading)) is None:
            continue
        name, is_secret = f"{given.values_key} of {inputs.ref_of(given, owner)}", given.kind == "Secret"
        inputs.note_stand_ins(text, reading)
        if is_secret and given.target_path:
            reading.hide(each.text for each in secrets_in(text))
        if given.target_path:
            with blaming(name):
                found: Any = _assign(result := merge(result, inline), given, text)
        elif STAND_IN.fullmatch(text):
            reading.warnings.append(f"{owner} is rendered without {name}, which is encrypted")
            continue
        else:
            result = merge(result, found := values_in(text.encode(), name, is_secret=is_secret))
        if is_secret:
            reading.hide(each.text for each in secrets_in(found))
    return InlineValues(merge(result, inline), lambda _: str(owner))


def merge(below: Json, above: Json) -> Json:
    """Mappings merge, and any other value replaces."""
    both = (key for key, value in above.items() if isinstance(value, dict) and isinstance(below.get(key), dict))
    return below | above | {key: merge(below[key], above[key]) for key in both}


def values_in(data: bytes, name: str, *, is_secret: bool = False) -> Json:
    try:
        documents = read_documents(decode(data, name), name)
    except InputError:
        if is_secret:  # the message might quote a part of it
            raise InputError(f"{name} is not YAML") from None
        raise
    if not isinstance(values := documents[0].value if documents else {}, dict):
        raise InputError(f"{name}: values must be a mapping")
    return values


def _text(given: ValuesRef, owner: Ref, reading: Reading) -> str | None:
    found = inputs.referenced(given, owner, reading)
    text = inputs.data_of(found).get(given.values_key) if found else None
    if text is None and not given.optional:
        raise InputError(f"{found!r} has no key {given.values_key}")
    return text


def _assign(values: Json, given: ValuesRef, text: str) -> list[Any]:
    """Sets the value as Helm's `--set` does, and returns what it has set. A comma starts another assignment."""
    is_typed = True
    if given.literal:
        text, is_typed = re.sub(r"[\\,{]", r"\\\g<0>", text), False
    elif text.startswith(("'", '"')) and text.endswith(text[0]):
        text, is_typed = text.strip("'\""), False
    expression, at, assigned = f"{given.target_path}={text}", 0, list[Any]()
    while at < len(expression):
        if not (found := _ASSIGNMENT.match(expression, at)):
            raise InputError(f"it cannot be set at {given.target_path}; write its commas as \\, or use literal: true")
        if found[2] is None:
            assigned.append(_scalar(found[3], is_typed))
        else:
            assigned.append([_scalar(item, is_typed) for item in _ITEM.findall(f"{found[2]},")])
        steps = [int(index) if index else _unescaped(key) for key, index in _STEP.findall(found[1]) if key or index]
        if not steps or len(steps) > MAX_STEPS or any(isinstance(s, int) and s > MAX_INDEX for s in steps):
            raise InputError(f"the path {given.target_path} is empty, or past Helm's limits")
        _with(values, steps, assigned[-1])
        at = found.end()
    return assigned


def _with(present: Any, steps: list[str | int], value: Any) -> Any:
    """Returns the container with the value at that path. One that exists is changed in place."""
    if not steps:
        return value
    step, kind = steps[0], list if isinstance(steps[0], int) else dict
    if not isinstance(present, kind | None):
        raise InputError("its path leads through a value of another type")
    container: Any = kind() if present is None else present
    if isinstance(step, int):
        container += [None] * (step + 1 - len(container))
    container[step] = _with(container[step] if isinstance(step, int) else container.get(step), steps[1:], value)
    return container


def _scalar(written: str, is_typed: bool) -> Any:
    text, words = _unescaped(written), {"true": True, "false": False, "null": None}
    if is_typed and text.lower() in words:
        return words[text.lower()]
    return int(text) if is_typed and _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else text


def _unescaped(text: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", text)
