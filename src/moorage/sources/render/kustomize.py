"""Kustomizations, through the real kustomize, and what is checked before it gets an untrusted one."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, mapping_at
from moorage.manifest.secrets import values_of
from moorage.sources.fetch.locate import KUSTOMIZATIONS
from moorage.sources.files import Tree, refuse_lfs_pointer
from moorage.sources.process import Runner, find
from moorage.sources.render.objects import rendered_objects
from moorage.sources.yaml.reader import decode, read_documents
from moorage.sources.yaml.scalars import resolve_tagged

# Fields of a kustomization, folded as Go's JSON decoder folds them.
FOLDER_FIELDS = frozenset({"resources", "bases", "components"})
PLUGIN_FIELDS = frozenset({"generators", "transformers", "validators"})
_DATA_FIELDS = frozenset(
    {"literals", "annotations", "commonannotations", "metadata", "patch", "sourcevalue", "valuesinline"}
)
_URL = re.compile("https?:", re.IGNORECASE)


def build(folder: Path, runner: Runner) -> list[Definition]:
    tree = runner.tree
    name = tree.name(next((folder / name for name in KUSTOMIZATIONS if (folder / name).exists()), folder))
    if tree.top and tree.is_confined:  # kustomize cannot be told to stay in a folder
        for parent, folders, files in os.walk(tree.top):
            for link in filter(Path.is_symlink, (Path(parent, each) for each in folders + files)):
                tree.allowed(link)
    if tree.top:
        _refuse_escapes(tree.allowed(folder), tree)
    return run_kustomize(folder, name, runner)


def run_kustomize(folder: Path, name: str, runner: Runner, *flags: str) -> list[Definition]:
    program = _program(name)
    verb = "build" if program.stem == "kustomize" else "kustomize"
    # An absolute path is never taken for a flag or a repository. Confined, kustomize has no PATH and so no git.
    try:
        output = runner.run([program, verb, *flags, folder.resolve()], what=f"{name}: kustomize")
    except InputError as error:
        if "must specify --enable-helm" not in str(error):  # moorage has no such flag
            raise
        raise chart_out_of_reach(name) from None
    objects = rendered_objects(decode(output, name), name, runner.budget)
    for each in objects:  # kustomize's generators copy a file whatever it holds
        texts = (str(text).encode() for text in mapping_at(each.body, "data").values())
        for content in values_of(each.body) if each.ref.group_kind == kinds.SECRET else texts:
            refuse_lfs_pointer(content, f"{name}: a file in {each.ref}")
    return objects


def chart_out_of_reach(name: str) -> InputError:
    advice = "list it under helmCharts in a kustomization of your own, or give the base as a git source"
    return InputError(f"{name}: a remote base or a generator names a chart, which moorage does not fetch; {advice}")


def kustomize_version(name: str, runner: Runner) -> bytes:
    program = _program(name)
    flags = () if program.stem == "kustomize" else ("--client",)
    return runner.run([program, "version", *flags], what=f"{name}: kustomize")


def _program(name: str) -> Path:
    return Path(find(name, "kustomize", "kubectl", package="kustomize"))


def _refuse_escapes(folder: Path, tree: Tree) -> None:
    """kustomize keeps files inside their kustomization's folder, but takes any folder as a base, and any URL."""
    seen = set()
    waiting = [folder.resolve()]
    while waiting:
        if (folder := waiting.pop()) not in seen:
            seen.add(folder)
            for file in (folder / name for name in KUSTOMIZATIONS if (folder / name).exists()):
                waiting += _checked_bases(file, tree)


def _checked_bases(file: Path, tree: Tree) -> Iterator[Path]:
    name = tree.name(file)
    for document in read_documents(tree.text(file), name):
        for field, text in strings_in(document.value, ""):
            if tree.is_confined and any(map(_URL.match, text.split("=") if field == "files" else [text])):
                raise InputError(f"{name}: {field} holds a URL, and a confined source may fetch nothing")
            path = Path(os.path.normpath(file.parent / text))  # kustomize, too, drops .. before it follows links
            if field in FOLDER_FIELDS or (field in PLUGIN_FIELDS and not tree.is_confined):
                may_be_remote = not (tree.is_confined or text.lower().startswith(("file:", "git::file:")))
                if not (tree.allows(path) if os.path.lexists(path) else may_be_remote):
                    raise InputError(f"{name}: {field} names {text}, which is not inside the source")
                if os.path.isdir(path):  # noqa: PTH112 (an inline plugin is too long for Path.is_dir)
                    yield path.resolve()
            elif field in PLUGIN_FIELDS:
                _check_plugin(text, name)  # written inline
                if os.path.lexists(path):  # a folder is refused: what it generates could not be checked
                    _check_plugin(tree.text(path), tree.name(path))


def strings_in(value: Any, field: str) -> Iterator[tuple[str, str]]:
    """Each string that might be a path, with the name of its field."""
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item, field)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key.casefold() not in _DATA_FIELDS:
                yield from strings_in(item, key.casefold())


def _check_plugin(text: str, name: str) -> None:
    """Every scalar counts: kustomize reads these with another YAML library, which merges keys differently."""
    try:
        for event in yaml.parse(text, yaml.CBaseLoader):
            if isinstance(event, yaml.ScalarEvent):
                value = str(resolve_tagged(event.tag or "", event.value))
                if any(map(_URL.match, value.split("="))):
                    raise InputError(f"{name}: a plugin's settings hold a URL, and a confined source may fetch nothing")
    except (yaml.YAMLError, ValueError):
        raise InputError(f"{name}: a plugin's settings are broken YAML") from None
