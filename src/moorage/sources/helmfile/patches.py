"""The patches of a helmfile's release."""

import re
from collections.abc import Iterator
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Json, dig, mapping_at
from moorage.manifest.paths import Field, show_field
from moorage.sources.files import Tree
from moorage.sources.helmfile import kustomize
from moorage.sources.helmfile.reader import ReleaseReader
from moorage.sources.yaml.reader import read_documents
from moorage.sources.yaml.writer import to_yaml

# kustomize reads these as strings, where moorage, like kubectl, reads booleans.
_OLD_BOOLEAN = re.compile(r":[ ]+(y|n|yes|no|on|off)[ ]*(\r?$|[,}#])", re.IGNORECASE | re.MULTILINE)


def patches_of(reader: ReleaseReader) -> Iterator[str | Json]:
    """The entries of `patches`, in helmfile's order: the JSON patches first."""
    for index, entry in enumerate(reader.release.json_patches):
        for _, documents in _patch_documents(reader, "jsonPatches", entry):
            for each in documents[:1]:
                yield from _json_patch(reader, each, ("jsonPatches", index))
    key = "strategicMergePatches"
    for index, entry in enumerate(reader.release.strategic_merge_patches):
        for file, documents in _patch_documents(reader, key, entry):
            rewritten = [kustomize.merge_patch(each, reader.notes.append) for each in documents]
            if file and rewritten == documents:
                yield file
                continue
            if file:
                reader.notes.append(f"{key}: {file} is no longer read; it was rewritten to give what kustomize gave")
            for each in rewritten:
                yield _patch(reader, each, (key, index), kind=each.get("kind"))


def _patch_documents(reader: ReleaseReader, key: str, entry: str | Json) -> Iterator[tuple[str, list[Json]]]:
    """Each file that the entry names, with its mappings. An inline entry has no file."""
    if isinstance(entry, dict):
        yield "", [entry]
        return
    for file in reader.files(key, entry):
        yield file, [each for each in _read(reader, key, file) if isinstance(each, dict)]


def _read(reader: ReleaseReader, key: str, file: str) -> list[Any]:
    try:
        text = Tree().text(reader.helmfile.folder / file)
        if _OLD_BOOLEAN.search(text):
            reader.notes.append(f"{key}: {file} has a bare yes, no, on or off; quote it, and import again")
        return [document.value for document in read_documents(text, file)]
    except InputError:  # a YAML error may quote a secret
        reader.notes.append(f"{key}: {file} cannot be read as YAML, and so is not translated")
        return []


def _json_patch(reader: ReleaseReader, given: Json, at: Field) -> Iterator[Json]:
    operations = given.get("patch")
    if path := given.get("path"):  # helmfile runs kustomize in a copy of the chart
        found = _read(reader, "jsonPatches", reader.helmfile.path(f"{reader.release.chart}/{path}"))
        operations = found[0] if found else None
    if not isinstance(operations, list):
        reader.notes.append(f"{show_field(at)} has no list of operations, and is left out")
        return
    target = kustomize.target(mapping_at(given, "target"), reader.namespace, reader.notes.append)
    yield {"target": target, **_patch(reader, kustomize.json_patch(operations), at, kind=target.get("kind"))}


def _patch(reader: ReleaseReader, patch: Any, at: Field, *, kind: Any) -> Json:
    """The patch inline, or in a file of its own if it may hold a secret."""
    patch = reader.without_references(patch, at)
    parts = [(patch, "")] if isinstance(patch, dict) else [(dig(op, "value"), dig(op, "path")) for op in patch]
    if kind == "Secret" or any(reader.finder.is_secret(part, tuple(str(path).split("/"))) for part, path in parts):
        return {"path": reader.add_secret("-patch", ".yaml", to_yaml([patch]))}
    return {"patch": patch}
