"""Stand-ins for secret inputs, which have their type and shape but none of their letters or digits."""

import base64
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import replace
from string import ascii_lowercase, digits
from typing import Any

import msgspec

from moorage.manifest.chart import Chart
from moorage.manifest.definition import Json, mapping_at
from moorage.manifest.derived import SEPARATORS, is_within
from moorage.manifest.secrets import COPIES
from moorage.sources.fetch.snapshot import File, HelmChart, Part, Resolved, Snapshot
from moorage.sources.project.sources import SecretValue
from moorage.sources.yaml.reader import decode, read_documents
from moorage.sources.yaml.writer import to_yaml

# Hexadecimal digits stay such, and no digit becomes a zero, which could not start a number.
_OTHER_LETTERS = "defabc" + "nopqrstuvwxyzghijklm"
_OTHERS = dict(
    zip(
        ascii_lowercase + ascii_lowercase.upper() + digits,
        _OTHER_LETTERS + _OTHER_LETTERS.upper() + "3456789121",
        strict=True,
    )
)
_EDGES = re.compile(r"^[^\w\s]|[^\w\s=]$")


def decoy(value: Any) -> Any:
    """Returns a JSON value of the same shape. Text that is base64 or JSON stays so, and so do its separators."""
    match value:
        case dict():
            return {_scrambled(key): decoy(item) for key, item in value.items()}
        case list():
            return list(map(decoy, value))
        case bool() | None:
            return value
        case int():
            return int(_scrambled(str(value)))
        case float():
            mantissa, e, exponent = str(value).partition("e")
            return float(_scrambled(mantissa) + e + exponent)
    if value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return msgspec.json.encode(decoy(msgspec.json.decode(value))).decode()
    if plain := from_base64(value):
        return base64.b64encode(decoy(plain).encode()).decode()
    return _EDGES.sub("x", _scrambled(value))


def from_base64(text: str) -> str:
    """Returns the readable text that this encodes, if it encodes any."""
    with suppress(ValueError):
        if "".join((plain := base64.b64decode(text, validate=True).decode()).split()).isprintable():
            return plain
    return ""


def _scrambled(text: str) -> str:
    return "".join(each if each in SEPARATORS else _OTHERS.get(each, "x") for each in text)


def with_decoys(snapshot: Snapshot) -> Snapshot:
    """Returns the snapshot with a decoy for each value that was encrypted or came from a Secret."""

    def in_file(file: File) -> File:
        if not (secrets := snapshot.secrets.get(file.data)):
            return file
        documents = read_documents(decode(file.data, file.name), file.name)
        text = to_yaml(_replaced(each.value, secrets) for each in documents)
        return msgspec.structs.replace(file, data=text.encode())

    def in_flag(flag: str) -> str:
        """Puts a decoy for a secret value in a flag, where only a repository's own objects can have put one."""
        translated = snapshot.sources.translated
        *name, value = flag.split("=", 2)
        if name and translated and any(is_within(each, value) for each in translated.decrypted):
            return "=".join([*name, decoy(value)])
        return flag

    def in_part(part: Part) -> Part:
        if isinstance(part, HelmChart):
            texts = tuple((key, _in_text(data, snapshot.secrets.get(data, set()))) for key, data in part.set_files)
            values, flags = tuple(map(in_file, part.values)), tuple(map(in_flag, part.flags))
            return msgspec.structs.replace(part, values=values, flags=flags, set_files=texts)
        return in_file(part) if isinstance(part, File) else part

    return replace(
        snapshot,
        paths=tuple(Resolved(name, tuple(map(in_part, parts))) for name, parts in snapshot.paths),
        patches=tuple((patch, file and in_file(file)) for patch, file in snapshot.patches),
    )


def with_decoy_passwords(chart: Chart) -> Chart:
    """Returns the chart with a decoy for each password that it generated."""
    if not chart.generated:
        return chart
    edited = msgspec.structs.replace
    calls = (edited(call, value=decoy(call.value)) if call.is_password else call for call in chart.generated.calls)
    return edited(chart, generated=edited(chart.generated, calls=tuple(calls)))


def _replaced(value: Any, secrets: Set[SecretValue], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _replaced(item, secrets, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, secrets, key) for item in value]
    return decoy(value) if (key, str(value)) in secrets else value


def _in_text(data: bytes, secrets: Set[SecretValue]) -> bytes:
    """A chart gets this file as text, so its layout is kept. If it escapes or folds a value, all of it is replaced."""
    if not secrets:
        return data
    text, values = data.decode(errors="replace"), sorted((value for _, value in secrets), key=len, reverse=True)
    if not all(value in text for value in values):
        return _scrambled(text).encode()
    return re.sub("|".join(map(re.escape, values)), lambda found: decoy(found[0]), text).encode()


def secrets_in_reply(reply: Json) -> Iterator[Json]:
    """Yields the Secrets that the API server's reply is or lists."""
    if reply.get("kind") == "Secret":
        yield reply
    elif reply.get("kind") == "SecretList":
        yield from reply.get("items") or ()


def replace_data(secret: Json) -> None:
    """Puts decoys in a live Secret, in place. Other tools copy a Secret's data into an annotation."""
    data, annotations = mapping_at(secret, "data"), mapping_at(secret, "metadata", "annotations")
    for key, encoded in data.items():
        plain = base64.b64decode(encoded).decode(errors="replace")
        data[key] = base64.b64encode(decoy(plain).encode()).decode()
    for key in annotations.keys() & set(COPIES):
        annotations[key] = decoy(annotations[key])
