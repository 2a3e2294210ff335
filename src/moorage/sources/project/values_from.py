"""`valuesFrom`: a chart's values in a Secret or a ConfigMap, for a project's release and for an Install."""

import base64
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import Json, Ref, blaming, mapping_at
from moorage.manifest.paths import Field
from moorage.manifest.values import field_of
from moorage.sources.yaml.reader import decode, read_documents


class Keyed(msgspec.Struct, frozen=True):
    name: str
    key: str = "values.yaml"


class ValuesFrom(msgspec.Struct, frozen=True, rename="camel"):
    secret_ref: Keyed | None = None
    config_map_ref: Keyed | None = None
    target_path: str = ""
    optional: bool = False

    @property
    def named(self) -> Keyed:
        if not (named := self.secret_ref or self.config_map_ref) or (self.secret_ref and self.config_map_ref):
            raise InputError("valuesFrom takes exactly one of secretRef and configMapRef")
        return named

    @property
    def field(self) -> Field:
        """The field that `targetPath` names, which is empty without one."""
        with blaming("targetPath"):
            return field_of(self.target_path, is_strict=True) if self.target_path else ()

    def ref(self, namespace: str) -> Ref:
        return Ref("", "Secret" if self.secret_ref else "ConfigMap", namespace, self.named.name)


class Found(NamedTuple):
    """A Secret or a ConfigMap that was looked for."""

    body: Json | None  # None if it is known not to exist
    hidden: frozenset[str] = frozenset()  # the secret values that may have gone into it


@dataclass(frozen=True, eq=False, repr=False)
class Referenced:
    """What one entry of `valuesFrom` gives: mappings of values, or else the text for one field."""

    name: str  # of the key and its object
    is_secret: bool
    mappings: tuple[Json, ...] = ()
    field: Field = ()
    text: str = ""


def referenced(entry: ValuesFrom, namespace: str, found: Found) -> Referenced | None:
    """Returns what the entry takes from its object, or None if it is optional and the object or the key is absent."""
    ref, key = entry.ref(namespace), entry.named.key
    with blaming(f"valuesFrom: {ref}"):
        files = files_of(found.body) if found.body else {}
    if key not in files:
        if entry.optional:
            return None
        problem = f"has no key {key}{did_you_mean(key, files)}" if found.body else "does not exist"
        raise InputError(f"valuesFrom: {ref} {problem}")
    text = decode(files[key], name := f"{key} of {ref}")
    is_secret = bool(entry.secret_ref) or any(each in text for each in found.hidden)
    if entry.field:
        return Referenced(name, is_secret, field=entry.field, text=text)
    mappings = documents_in(text, name, is_secret=is_secret)
    if not all(isinstance(each, dict) for each in mappings):
        raise InputError(f"valuesFrom: {name} must hold a mapping; for a single value, give targetPath")
    return Referenced(name, is_secret, tuple(mappings))


def documents_in(text: str, name: str, *, is_secret: bool) -> list[Json]:
    try:
        return [each.value for each in read_documents(text, name)]
    except InputError:
        if is_secret:  # the message might quote a part of it
            raise InputError(f"{name} is not YAML") from None
        raise


def files_of(body: Json) -> dict[str, bytes]:
    """Returns the content of each key of a Secret or a ConfigMap, as the server would hold it."""
    fields = ("data", "stringData") if body["kind"] == "Secret" else ("binaryData", "data")
    encoded, plain = (mapping_at(body, field) for field in fields)
    if wrong := [key for key, value in (encoded | plain).items() if not isinstance(value, str | None)]:
        raise InputError(f"the value of {wrong[0]} is no string; put it in quotes")
    try:
        files = {key: base64.b64decode(value or "") for key, value in encoded.items()}
    except ValueError:
        raise InputError(f"a value under {fields[0]} is not base64") from None
    return files | {key: (value or "").encode() for key, value in plain.items()}
