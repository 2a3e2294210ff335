"""Kustomizations that only list files. Reading those here saves starting kustomize for each of a hundred folders."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import yaml

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Json, Origin
from moorage.manifest.shape import checked
from moorage.sources.fetch.snapshot import Once, unshared
from moorage.sources.limits import Budget
from moorage.sources.yaml.reader import read_documents
from moorage.sources.yaml.scalars import resolve

_HEADER = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
_SAME_EVERYWHERE = re.compile("true|false|0|-?[1-9][0-9]{0,14}")
_DATE_OR_MERGE = re.compile("[0-9]{4}-[0-9].*|<<")
# kustomize acts on its own annotations, unfolds lists, and splits documents by a simpler rule than YAML's.
_SPECIAL = re.compile(r"config\.k(ubernetes|8s)\.io|kind\W+\w*List\b|^(\.\.\.|%|---[^\n])|[\r\ufeff]", re.MULTILINE)


class _NotPlainError(Exception):
    """Only kustomize can tell what it makes of this."""


def plain_objects(
    top: Path,
    kustomizations: Mapping[Path, Json],
    files: Mapping[Path, bytes],
    name_of: Callable[[Path], str],
    once: Once = unshared,
) -> list[Definition] | None:
    """Returns what kustomize would build for the kustomization `top`, or None if it has to be asked."""
    folders, seen, budget = {file.parent: file for file in kustomizations}, set[Path](), Budget()

    def listed(file: Path) -> Iterator[Definition]:
        resources = kustomizations[file].get("resources")
        if not (resources and isinstance(resources, list) and all(isinstance(each, str) for each in resources)):
            raise _NotPlainError
        if _HEADER | kustomizations[file] != _HEADER | {"resources": resources}:
            raise _NotPlainError
        for path in (Path(os.path.normpath(file.parent / each)) for each in resources):
            if path in seen or file.parent.is_relative_to(path):
                raise _NotPlainError
            seen.add(path)
            if path in folders:
                yield from listed(folders[path])
            elif path in files and path.is_relative_to(file.parent):
                text, name = files[path].decode(), name_of(path)
                objects, used = once(("plain", text, name), partial(_read, text, name))
                budget.add(used, name)
                yield from objects
            else:
                raise _NotPlainError

    try:
        objects = list(listed(top))
    except (_NotPlainError, InputError, yaml.YAMLError, UnicodeError, RecursionError):
        return None
    identities = {each.ref._replace(namespace=each.ref.namespace or "default") for each in objects}
    return objects if len(identities) == len(objects) else None


def _read(text: str, name: str) -> tuple[list[Definition], Budget]:
    budget = Budget()
    return list(_objects(text, name, budget)), budget


def _objects(text: str, name: str, budget: Budget) -> Iterator[Definition]:
    if _SPECIAL.search(text):
        raise _NotPlainError
    documents = read_documents(text, name, budget)
    _check_scalars(text)
    for document in documents:
        definition = checked(document.value, Origin(name, document.line))
        metadata = definition.body["metadata"]
        marks = [metadata[key] for key in ("labels", "annotations") if key in metadata]
        if not all(
            each and isinstance(each, dict) and all(isinstance(v, str) for v in each.values()) for each in marks
        ):
            raise _NotPlainError
        if not definition.ref.name:
            raise _NotPlainError
        yield definition


def _check_scalars(text: str) -> None:
    """kustomize reads YAML 1.2 and kubectl 1.1, so they differ on `yes`, on dates and on some numbers."""
    opened: list[list[str | None] | None] = []  # for each open mapping, its keys and values so far
    for event in yaml.parse(text, yaml.CBaseLoader):
        if getattr(event, "anchor", None) or getattr(event, "tag", None):
            raise _NotPlainError
        if isinstance(event, yaml.NodeEvent) and opened and opened[-1] is not None:
            opened[-1].append(getattr(event, "value", None))
        if isinstance(event, yaml.ScalarEvent) and not event.style:
            is_key = bool(opened and opened[-1] and len(opened[-1]) % 2)
            is_text = isinstance(resolve(event.value), str) and not _DATE_OR_MERGE.fullmatch(event.value)
            if not is_text and (is_key or not _SAME_EVERYWHERE.fullmatch(event.value)):
                raise _NotPlainError
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append([] if isinstance(event, yaml.MappingStartEvent) else None)
        elif isinstance(event, yaml.CollectionEndEvent):
            keys = (opened.pop() or [])[::2]
            if len(set(keys)) < len(keys):
                raise _NotPlainError
