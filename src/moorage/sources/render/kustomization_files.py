"""Building an untrusted kustomization from a copy of just the files that it names, some of which may be edited.

kustomize cannot be told to stay in a folder. It runs on the copy, after every path that could lead out is refused.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Json
from moorage.sources.fetch.locate import KUSTOMIZATIONS
from moorage.sources.files import Tree
from moorage.sources.limits import Budget
from moorage.sources.process import Runner, scratch_folder
from moorage.sources.render.kustomize import FOLDER_FIELDS, PLUGIN_FIELDS, run_kustomize, strings_in
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import decode, read_documents

_INLINE_FIELDS = PLUGIN_FIELDS | {"patchesstrategicmerge"}  # each item is a path, or YAML in a string
_FILE_FIELDS = frozenset({"crds", "configurations", "path", "paths", "files", "envs", "env", "targetfilepath"})
_PATH_FIELDS = FOLDER_FIELDS | _INLINE_FIELDS | _FILE_FIELDS | {"valuesfile", "additionalvaluesfiles"}
_REMOTE = re.compile(r"(git::|\w+://|git@|github\.com[/:])", re.IGNORECASE)


def kustomization_in(folder: Path, tree: Tree) -> tuple[Path, Json] | None:
    """The folder's kustomization file and its content, if it has one."""
    files = [folder / name for name in KUSTOMIZATIONS if tree.allowed(folder / name).is_file()]
    if not files:
        return None
    if files[1:]:
        raise InputError(f"{tree.name(folder)} holds both {files[0].name} and {files[1].name}; keep one")
    documents = read_documents(tree.text(files[0]), tree.name(files[0]))
    if documents and not isinstance(documents[0].value, dict):
        raise InputError(f"{tree.name(files[0])}: expected a mapping")
    return files[0], documents[0].value if documents else {}


class KustomizationFiles:
    """All that kustomize reads for one folder of a tree, if that folder's kustomization is `content`.

    A caller may change `files` and `kustomizations` before it builds. A file that `is_present` denies is left out.
    """

    def __init__(
        self, file: Path, content: Json, tree: Tree, is_present: Callable[[Path], bool] = lambda _: True
    ) -> None:
        assert tree.top
        self._file, self._tree, self._top, self._is_present = file, tree, tree.top, is_present
        self._budget = Budget()
        self.kustomizations: dict[Path, Json] = {}  # by the path of each one's file
        self.files: dict[Path, bytes] = {}  # all others
        waiting = [(file, content)]
        while waiting:
            file, content = waiting.pop()
            if file not in self.kustomizations:
                self.kustomizations[file] = content
                waiting += self._add_named(content, file)

    def build(self, runner: Runner, *flags: str, is_restricted: bool = True) -> list[Definition]:
        """Unless `is_restricted`, a kustomization may name a file outside its own folder."""
        # kustomize gets each kustomization as it was understood here, so no quirk of its YAML reader can hide a path.
        written = {path: msgspec.json.encode(content) for path, content in self.kustomizations.items()}
        files = {path.relative_to(self._top): data for path, data in (self.files | written).items()}
        if not is_restricted:
            flags += ("--load-restrictor=LoadRestrictionsNone",)
        return build_copy(files, self._file.relative_to(self._top), replace(runner, tree=self._tree), *flags)

    def _add_named(self, content: Any, file: Path) -> Iterator[tuple[Path, Json]]:
        """Reads the files that a kustomization or a plugin's settings name, and yields the kustomizations."""
        for field, text in strings_in(content, ""):
            if field in _INLINE_FIELDS and re.search(r"\n|: |^\s*\{", text):
                if field in PLUGIN_FIELDS:
                    yield from self._add_named(self._settings(text, file), file)
            elif field in _PATH_FIELDS:
                yield from self._add_path(field, text.split("=", 1)[-1] if field == "files" else text, file)

    def _add_path(self, field: str, text: str, file: Path) -> Iterator[tuple[Path, Json]]:
        tree, name = self._tree, self._tree.name(file)
        if _REMOTE.match(text):
            raise InputError(f"{name}: {field} names {public_name(text)}, and remote bases are not read; vendor it")
        path = Path(os.path.normpath(file.parent / text))  # kustomize, too, drops .. before it follows links
        if text.startswith("/") and not os.path.lexists(text) and field == "path":
            return  # this is the path of a field in an object
        if text.startswith("/") or not tree.allows(path) or _climbs(file, text, self._top):
            raise InputError(f"{name}: {field} names {text}, which is not inside the source")
        if not (os.path.exists(path) and self._is_present(path)):  # noqa: PTH110 (the text may be too long for Path)
            if field in FOLDER_FIELDS:
                raise InputError(f"{name}: {field} names {text}, but the source has no such file or folder")
        elif not tree.is_folder(path):
            if path not in self.files or field in PLUGIN_FIELDS:
                self.files[path] = tree.read(path, self._budget)
            if field in PLUGIN_FIELDS:
                settings = self._settings(decode(self.files[path], tree.name(path)), path)
                self.files[path] = b"\n---\n".join(map(msgspec.json.encode, settings))
                yield from self._add_named(settings, file)
        elif field in PLUGIN_FIELDS:
            raise InputError(f"{name}: {field} names the folder {text}, whose settings cannot be checked; name files")
        elif field in FOLDER_FIELDS:
            if not ((found := kustomization_in(path, tree)) and self._is_present(found[0])):
                raise InputError(f"{name}: {field} names the folder {text}, which has no kustomization.yaml")
            yield found

    def _settings(self, text: str, file: Path) -> list[Any]:
        settings = [document.value for document in read_documents(text, self._tree.name(file), self._budget)]
        if ("kind", "HelmChartInflationGenerator") in strings_in(settings, ""):  # its chart would bypass the fetcher
            raise InputError(f"{self._tree.name(file)}: write HelmChartInflationGenerator's chart under helmCharts")
        return settings


def _climbs(file: Path, text: str, top: Path) -> bool:
    """Whether the path leaves the top on its way. In the copy, it would not come back."""
    return os.path.normpath(file.parent.relative_to(top) / text).split("/")[0] == ".."


def build_copy(files: Mapping[Path, bytes], kustomization: Path, runner: Runner, *flags: str) -> list[Definition]:
    """Builds files that are given by relative paths. Messages name them as if they lay in the runner's tree."""
    with scratch_folder() as scratch:
        tree = replace(runner.tree, top=(top := scratch.resolve()), is_confined=True)
        for path, data in files.items():
            (top / path).parent.mkdir(parents=True, exist_ok=True)
            (top / path).write_bytes(data)
        name = tree.name(top / kustomization)
        return run_kustomize(top / kustomization.parent, name, replace(runner, tree=tree), *flags)
