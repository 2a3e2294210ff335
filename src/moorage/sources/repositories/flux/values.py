"""A HelmRelease's values, from its ConfigMaps, its Secrets and its own spec."""

import re
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Json, Ref, blaming
from moorage.manifest.paths import Field, value_at
from moorage.manifest.shape import copied
from moorage.manifest.values import ASSIGNMENT, assigned, field_of, has_field, merge, unescaped
from moorage.sources.fetch.sops import secrets_in
from moorage.sources.fetch.sops_stand_ins import STAND_IN
from moorage.sources.project.sources import InlineValues, Setter
from moorage.sources.project.values_from import documents_in
from moorage.sources.repositories.flux import inputs
from moorage.sources.repositories.flux.specs import HelmRelease, ValuesRef
from moorage.sources.repositories.translator import Reading
from moorage.sources.yaml.reader import decode

_ITEM = re.compile(r"((?:\\.|[^\\,])*),", re.DOTALL)
_INTEGER = re.compile(r"0|[-+][0-9]{1,19}|[1-9][0-9]{0,18}")


def values_of(spec: HelmRelease, owner: Ref, reading: Reading) -> InlineValues:
    """Merges as Flux does, sharing mappings as it does: that decides whether a `targetPath` beats the inline values."""
    inline, result = copied(spec.values), dict[str, Any]()
    setters: list[tuple[Setter, Json]] = []
    for given in spec.values_from:
        if (text := _text(given, owner, reading)) is None:
            continue
        name, is_secret = f"{given.values_key} of {inputs.ref_of(given, owner)}", given.kind == "Secret"
        inputs.note_stand_ins(text, reading)
        if is_secret and given.target_path:
            reading.hide(each.text for each in secrets_in(text))
        if given.target_path:
            with blaming(name):
                found = _assign(result := merge(result, inline), given, text)
        elif STAND_IN.fullmatch(text):
            reading.warnings.append(f"{owner} is rendered without {name}, which is encrypted")
            continue
        else:
            result = merge(result, found := values_in(text.encode(), name, is_secret=is_secret))
        setters.append((Setter(name, is_secret), copied(found)))
        if is_secret:
            reading.hide(each.text for each in secrets_in(found))
    values = merge(result, inline)

    def origin_of(field: Field) -> Setter:
        """The last entry that has the final value counts, since a `targetPath` may have beaten the inline values."""
        final = value_at(values, field)
        having = (each for each, own in reversed(setters) if has_field(own, field) and value_at(own, field) == final)
        return next(having, Setter("spec.values", within=("spec", "values", *field)))

    return InlineValues(values, origin_of)


def values_in(data: bytes, name: str, *, is_secret: bool = False) -> Json:
    documents = documents_in(decode(data, name), name, is_secret=is_secret)
    if not isinstance(values := documents[0] if documents else {}, dict):
        raise InputError(f"{name}: values must be a mapping")
    return values


def _text(given: ValuesRef, owner: Ref, reading: Reading) -> str | None:
    found = inputs.referenced(given, owner, reading)
    text = inputs.data_of(found).get(given.values_key) if found else None
    if text is None and not given.optional:
        raise InputError(f"{found!r} has no key {given.values_key}")
    return text


def _assign(values: Json, given: ValuesRef, text: str) -> Json:
    """Sets the value as Helm's `--set` does, and returns what it has set. A comma starts another assignment."""
    is_typed = True
    if given.literal:
        text, is_typed = re.sub(r"[\\,{]", r"\\\g<0>", text), False
    elif text.startswith(("'", '"')) and text.endswith(text[0]):
        text, is_typed = text.strip("'\""), False
    expression, at, results = f"{given.target_path}={text}", 0, dict[str, Any]()
    while at < len(expression):
        if not (found := ASSIGNMENT.match(expression, at)):
            raise InputError(f"it cannot be set at {given.target_path}; write its commas as \\, or use literal: true")
        if found[2] is None:
            value = _scalar(found[3], is_typed)
        else:
            value = [_scalar(item, is_typed) for item in _ITEM.findall(f"{found[2]},")]
        for container in values, results:
            assigned(container, field_of(found[1]), value)
        at = found.end()
    return results


def _scalar(written: str, is_typed: bool) -> Any:
    text, words = unescaped(written), {"true": True, "false": False, "null": None}
    if is_typed and text.lower() in words:
        return words[text.lower()]
    return int(text) if is_typed and _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else text
