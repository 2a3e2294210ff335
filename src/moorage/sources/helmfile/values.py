"""The values of a helmfile's release, with what may be secret set apart."""

import json
import re
from collections.abc import Iterator
from typing import Any

from moorage.manifest.definition import Json
from moorage.sources.helmfile.reader import ReleaseReader
from moorage.sources.helmfile.state import Assignment
from moorage.sources.project.sources import OptionalFile
from moorage.sources.yaml.writer import to_yaml

_PLACEHOLDER = "in-setFile"


def helm_settings(reader: ReleaseReader) -> Json:
    """The keys values, set, setString and setFile."""
    values = [*_values(reader, "values", reader.release.values), *_values(reader, "secrets", reader.release.secrets)]
    return {"values": values, **_assignments(reader)}


def _values(reader: ReleaseReader, key: str, entries: list[str | Json]) -> Iterator[str | Json | OptionalFile]:
    for index, entry in enumerate(entries):
        if isinstance(entry, str):
            yield from reader.values_files(key, reader.release.values_path_prefix + entry)
        elif "sops" in entry and "ENC[" in str(entry["sops"]):  # its keys were reordered, so SOPS would refuse it
            reader.notes.append(f"{key}[{index}] is encrypted, and is left out; add its SOPS file to values")
        else:
            values = reader.without_references(entry, (key, index))
            public, secret = ({}, values) if key == "secrets" else reader.finder.split(values)
            if public:
                yield public
            if secret:
                yield reader.add_secret("", ".yaml", to_yaml([secret]))


def _assignments(reader: ReleaseReader) -> Json:
    """What may be secret goes to setFile, which Helm applies last too."""
    release = reader.release
    given = [("set", each) for each in release.set]
    if release.set_string and (release.json_patches or release.strategic_merge_patches):
        reader.notes.append("setString is left out, since helmfile ignores it in a release with patches")
    else:
        given += [("setString", each) for each in release.set_string]
    result: dict[str, list[str]] = {"set": [], "setString": [], "setFile": []}
    # Only a name's last value counts, and an earlier one that went to setFile would win over it.
    latest = {each.name: each for _, each in given if _expression(each)}
    for key, each in given:
        if key == "set" and each.file and each.value == "":
            result["setFile"].append(f"{_escaped(each.name)}={_escaped(reader.helmfile.path(each.file))}")
        elif latest.get(each.name) is each and not reader.is_reference(_expression(each), (key, each.name)):
            public, files = _split_assignment(reader, each, is_typed=key == "set")
            result[key] += public
            result["setFile"][:0] = files
    return result


def _split_assignment(reader: ReleaseReader, assignment: Assignment, *, is_typed: bool) -> tuple[list[str], list[str]]:
    """The expression without what may be secret, if any of it is left, and the setFile entries for the rest."""
    name, keys = assignment.name, (assignment.name, *re.split(r"(?<!\\)\.", assignment.name))
    is_list = assignment.value == ""
    items = assignment.values if is_list else [assignment.value]
    texts, files = list(map(_text, items)), []
    for index, text in enumerate(texts):
        if text in ("true", "false", "null") or not reader.finder.is_secret(text, keys):
            continue
        field = f"{name}[{index}]" if is_list else name
        if is_typed and re.fullmatch("0|-?[1-9][0-9]*", text):
            reader.notes.append(f"set: {field} was a number, and is now a string")
        content = re.sub(r"\\(.)", r"\1", _escaped(text), flags=re.DOTALL)  # as Helm reads the expression
        path = reader.add_secret(f"-{field}", ".txt", content)
        files.append(f"{_escaped(field)}={_escaped(path)}")
        texts[index] = _PLACEHOLDER
    if is_list:
        return [_expression(Assignment(name, values=texts))], files
    return [] if files else [_expression(assignment)], files


def _expression(assignment: Assignment) -> str:
    """What helmfile passes to Helm's --set, or nothing if the assignment has no value."""
    name = _escaped(assignment.name)
    if assignment.value != "":
        return f"{name}={_escaped(_text(assignment.value))}"
    if assignment.values:
        return f"{name}={{{','.join(_escaped(_text(each)) for each in assignment.values)}}}"
    return ""


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)


def _escaped(text: str) -> str:
    return re.sub("[{},]", r"\\\g<0>", text)
