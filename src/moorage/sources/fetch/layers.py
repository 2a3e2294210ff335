"""The values files that Helm is given for one chart, each of which knows where its values were written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import takewhile
from typing import NamedTuple

from moorage.errors import InputError
from moorage.manifest.definition import Json, blaming
from moorage.manifest.paths import Field, show_field, value_at
from moorage.manifest.shape import copied
from moorage.manifest.values import assigned, has_field, merge
from moorage.messages import Message
from moorage.sources.fetch.snapshot import File
from moorage.sources.fetch.sops import is_hidden, secrets_in
from moorage.sources.project.sources import OriginOf, SecretValue, Setter
from moorage.sources.project.values_from import Referenced
from moorage.sources.yaml.reader import decode, read_documents
from moorage.sources.yaml.spans import origin_in_file
from moorage.sources.yaml.writer import to_yaml


class Layer(NamedTuple):
    file: File
    origin_of: OriginOf
    secrets: frozenset[SecretValue] = frozenset()

    @classmethod
    def of(cls, values: Json, origin_of: OriginOf, secrets: frozenset[SecretValue]) -> "Layer":
        return cls(File("values", to_yaml([values]).encode()), origin_of, secrets)


def values_of(file: File) -> Json:
    """Returns all the values in a file."""
    values: Json = {}
    for document in read_documents(decode(file.data, file.name), file.name):
        if not isinstance(document.value, dict):
            raise InputError(f"{file.name}:{document.line}: values must be a mapping")
        values = merge(values, document.value)
    return values


def origin_in_values_file(file: File, ciphertext: bytes | None, field: Field) -> Setter:
    """In an encrypted file, a value is secret unless it can be read there as it is stored."""
    if ciphertext is None:
        return Setter(origin_in_file(file.data, file.name, field))
    with suppress(InputError):  # it may be stored in another format than YAML
        stored = value_at(values_of(File(file.name, ciphertext)), field)
        return Setter(origin_in_file(ciphertext, file.name, field), is_secret=stored is None or is_hidden(stored))
    return Setter(file.name, is_secret=True)


def stacked(given: Sequence[Layer | Referenced], warn: Callable[[Message], object]) -> list[Layer]:
    """Returns the layers, with those that `valuesFrom` gives in their places.

    A later layer wins over a `targetPath` only by giving that very field a value. One that leaves the field empty, or
    replaces the list that holds it, would otherwise lose a password in silence.
    """
    layers: list[Layer] = []
    targeted: list[tuple[Referenced, int]] = []
    for each in given:
        layers += [each] if isinstance(each, Layer) else list(_layers_of(each, layers))
        if isinstance(each, Referenced) and each.field:
            targeted.append((each, len(layers)))
    for each, later in targeted:
        setters = [layer for layer in layers[later:] if has_field(values_of(layer.file), each.field)]
        if _is_left_open(_merged(layers), each.field):
            layers.append(_with_target(each, layers))
        elif setters and (setter := setters[-1].origin_of(each.field)):
            text = f"{each.name} has no effect: {setter.place} sets {show_field(each.field)} too, and wins"
            warn(Message(text, "unused-option", option="values_from"))
    return layers


def _layers_of(given: Referenced, below: Sequence[Layer]) -> Iterator[Layer]:
    if given.field:
        yield _with_target(given, below)
    for values in given.mappings:
        secrets = secrets_in(values) if given.is_secret else frozenset()
        yield Layer.of(values, lambda _: Setter(given.name, given.is_secret), secrets)


def _with_target(given: Referenced, below: Sequence[Layer]) -> Layer:
    """Helm replaces a list as a whole, so a layer that sets a field inside one repeats the rest of that list."""
    keys = tuple(takewhile(lambda step: isinstance(step, str), given.field))
    secrets = secrets_in(assigned(None, given.field, given.text)) if given.is_secret else frozenset()
    values: Json = {}
    if keys != given.field:
        values = copied(assigned(None, keys, value_at(_merged(below), keys)))
        secrets = secrets.union(*(each.secrets for each in below))
    with blaming(f"targetPath {show_field(given.field)}"):
        return Layer.of(assigned(values, given.field, given.text), partial(_origin_of_target, given), secrets)


def _origin_of_target(given: Referenced, field: Field) -> Setter | None:
    return Setter(given.name, given.is_secret) if field == given.field else None


def _is_left_open(values: Json, field: Field) -> bool:
    """Whether the field is absent or empty. A scalar or a null in place of its parent rules it out on purpose."""
    *_, nearest = (field[:end] for end in range(len(field) + 1) if has_field(values, field[:end]))
    found = value_at(values, nearest)
    return found in (None, "") if nearest == field else isinstance(found, dict | list)


def _merged(layers: Sequence[Layer]) -> Json:
    return reduce(merge, (values_of(each.file) for each in layers), {})
