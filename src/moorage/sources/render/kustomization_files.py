"""Building an untrusted kustomization from a copy of just the files that it names, some of which may be edited.

kustomize cannot be told to stay in a folder. It runs on the copy, after every path that could lead out is refused.
"""

import codecs
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Json, Origin, blaming, dig, strings_at
from moorage.sources.fetch.locate import KUSTOMIZATIONS
from moorage.sources.fetch.remote import RemoteFile, Repository, digest_of
from moorage.sources.fetch.remote_bases import REMOTE, remote_base
from moorage.sources.fetch.snapshot import Once, unshared
from moorage.sources.files import Tree
from moorage.sources.limits import Budget
from moorage.sources.process import Runner, scratch_folder
from moorage.sources.render.cache import cached_build
from moorage.sources.render.kustomize import FOLDER_FIELDS, PLUGIN_FIELDS, run_kustomize, strings_in
from moorage.sources.render.plain_resources import plain_objects
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import decode, read_documents

_INLINE_FIELDS = PLUGIN_FIELDS | {"patchesstrategicmerge"}  # each item is a path, or YAML in a string
_FILE_FIELDS = frozenset({"crds", "configurations", "path", "paths", "files", "envs", "env", "targetfilepath"})
_PATH_FIELDS = FOLDER_FIELDS | _INLINE_FIELDS | _FILE_FIELDS | {"valuesfile", "additionalvaluesfiles"}
_ORIGINS, _ORIGIN = "originAnnotations", "config.kubernetes.io/origin"
MAX_REMOTE_DEPTH = 10

Fetch = Callable[[RemoteFile | Repository], bytes | Tree]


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
    With `fetch`, remote bases become part of the copy.
    """

    def __init__(
        self,
        file: Path,
        content: Json,
        tree: Tree,
        is_present: Callable[[Path], bool] = lambda _: True,
        fetch: Fetch | None = None,
        *,
        _depth: int = 0,
    ) -> None:
        assert tree.top
        self._file, self._tree, self._top, self._is_present = file, tree, tree.top, is_present
        self._budget, self._fetch, self._depth = Budget(), fetch, _depth
        self._remote_names: dict[Path, str] = {}  # of the fetched files and folders
        self.kustomizations: dict[Path, Json] = {}  # by the path of each one's file
        self.files: dict[Path, bytes] = {}  # all others
        waiting = [(file, content)]
        while waiting:
            file, content = waiting.pop()
            if file not in self.kustomizations:
                self.kustomizations[file] = content = self._with_fetched(content, file)
                waiting += self._add_named(content, file)

    def build(
        self,
        runner: Runner,
        *flags: str,
        is_restricted: bool = True,
        name_of: Callable[[Path], str] | None = None,
        once: Once = unshared,
        may_cache: bool = False,
    ) -> list[Definition]:
        """Gives each object the file and line that it came from, with the file as `name_of` calls it.

        Unless `is_restricted`, a kustomization may name a file outside its own folder. With `once`, builds of equal
        files share one run of kustomize, as the two sides of a comparison mostly can.
        With `may_cache`, later runs share it too.
        """

        def named(path: Path) -> str:
            return self._remote_names.get(path) or (name_of or self._tree.name)(path)

        if (plain := plain_objects(self._file, self.kustomizations, self.files, named, once)) is not None:
            return plain
        top = self.kustomizations[self._file]
        asked = strings_at(top, "buildMetadata")
        if top.get("resources"):  # without any, this would keep kustomize from refusing an empty kustomization
            top = top | {"buildMetadata": list(dict.fromkeys([*asked, _ORIGINS]))}
        # kustomize gets each kustomization as it was understood here, so no quirk of its YAML reader can hide a path.
        written = {path: msgspec.json.encode(each) for path, each in (self.kustomizations | {self._file: top}).items()}
        files = {path.relative_to(self._top): data for path, data in (self.files | written).items()}
        if not is_restricted:
            flags += ("--load-restrictor=LoadRestrictionsNone",)
        inner = self._file.relative_to(self._top)
        run: Callable[[], list[Definition]] = partial(
            build_copy, files, inner, replace(runner, tree=self._tree), *flags
        )
        inputs = tuple(sorted(files.items())), inner, flags, self._tree.repository
        if may_cache:
            run = partial(cached_build, inputs, named(self._file), runner, once, run)
        objects = once(("built", inputs), run)
        return list(self._located(objects, named, keeps_annotation=_ORIGINS in asked))

    def _located(
        self, objects: list[Definition], name_of: Callable[[Path], str], *, keeps_annotation: bool
    ) -> Iterator[Definition]:
        documents = cache(lambda path: _starts(self.files.get(path, b"")))
        for each in objects:
            if noted := re.search(r"(?m)^(?:path|configuredIn): (.+)", str(each.annotations.get(_ORIGIN))):
                path = Path(os.path.normpath(self._file.parent / noted[1]))
                # A prefix or a suffix may have lengthened the name, so the longest name within it is the object's.
                same = [found for found in documents(path).get(each.ref.kind, ()) if found[0] in each.ref.name]
                line = max(same, key=lambda found: len(found[0]), default=("", 0))[1]
                each = replace(each, origin=Origin(name_of(path), line))
            if _ORIGIN in each.annotations and not keeps_annotation:
                others = {key: value for key, value in each.annotations.items() if key != _ORIGIN}
                each = each.with_metadata(annotations=others or None)
            yield each

    def _with_fetched(self, content: Json, file: Path) -> Json:
        """Returns the kustomization with a path in the copy in place of each URL among its resources."""

        def local(item: Any) -> Any:
            if not (self._fetch and isinstance(item, str) and REMOTE.match(item)):
                return item
            with blaming(self._tree.name(file)):
                return os.path.relpath(self._add_remote(item, file, self._fetch), file.parent)

        lists = {key: items for key, items in content.items() if key in FOLDER_FIELDS and isinstance(items, list)}
        return content | {key: list(map(local, items)) for key, items in lists.items()}

    def _add_remote(self, url: str, file: Path, fetch: Fetch) -> Path:
        if self._depth >= MAX_REMOTE_DEPTH:
            raise InputError(f"remote bases are nested deeper than the limit of {MAX_REMOTE_DEPTH}")
        (remote, inner), place = remote_base(url), file.parent / f".remote-{digest_of(url.encode())[-12:]}"
        if isinstance(tree := fetch(remote), bytes):
            self.files[place], self._remote_names[place] = tree, public_name(url)
            return place
        if not (found := kustomization_in(folder := tree.allowed(tree.path(os.path.normpath(inner))), tree)):
            raise InputError(f"{public_name(url)} has no kustomization.yaml")
        other = KustomizationFiles(*found, tree, fetch=fetch, _depth=self._depth + 1)
        moved = {path: place / path.relative_to(other._top) for path in (folder, *other.files, *other.kustomizations)}
        self.files |= {moved[path]: data for path, data in other.files.items()}
        self.kustomizations |= {moved[path]: each for path, each in other.kustomizations.items()}
        self._remote_names |= {to: other._remote_names.get(path) or tree.name(path) for path, to in moved.items()}
        return moved[folder]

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
        if REMOTE.match(text):
            raise InputError(f"{name}: {field} names {public_name(text)}, which moorage does not fetch there")
        path = Path(os.path.normpath(file.parent / text))  # kustomize, too, drops .. before it follows links
        if path in self._remote_names:
            return
        if text.startswith("/") and not os.path.lexists(text) and field == "path":
            return  # this is the path of a field in an object
        if text.startswith("/") or not tree.allows(path) or _climbs(file, text, self._top):
            raise InputError(f"{name}: {field} names {text}, which is not inside the source")
        if not (os.path.exists(path) and self._is_present(path)):  # noqa: PTH110 (the text may be too long for Path)
            if field in FOLDER_FIELDS:
                raise InputError(f"{name}: {field} names {text}, but the source has no such file or folder")
        elif not tree.is_folder(path):
            yield from self._add_file(path, file, is_settings=field in PLUGIN_FIELDS)
            if field != "files":  # a generator takes any bytes
                _refuse_cut_short(self.files[path], tree.name(path))
        elif field in PLUGIN_FIELDS:
            raise InputError(f"{name}: {field} names the folder {text}, whose settings cannot be checked; name files")
        elif field in FOLDER_FIELDS:
            if not ((found := kustomization_in(path, tree)) and self._is_present(found[0])):
                raise InputError(f"{name}: {field} names the folder {text}, which has no kustomization.yaml")
            yield found

    def _add_file(self, path: Path, kustomization: Path, *, is_settings: bool) -> Iterator[tuple[Path, Json]]:
        if is_settings:
            settings = self._settings(self._tree.text(path, self._budget), path)
            self.files[path] = b"\n---\n".join(map(msgspec.json.encode, settings))
            yield from self._add_named(settings, kustomization)
        elif path not in self.files:
            self.files[path] = self._tree.read(path, self._budget)

    def _settings(self, text: str, file: Path) -> list[Any]:
        settings = [document.value for document in read_documents(text, self._tree.name(file), self._budget)]
        if ("kind", "HelmChartInflationGenerator") in strings_in(settings, ""):  # its chart would bypass the fetcher
            raise InputError(f"{self._tree.name(file)}: write HelmChartInflationGenerator's chart under helmCharts")
        return settings


def _refuse_cut_short(data: bytes, name: str) -> None:
    """kustomize looks for the `---` between documents only in UTF-8, and silently drops what follows the first."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and read_documents(decode(data, name), name)[1:]:
        raise InputError(f"{name} is in UTF-16, of which kustomize reads only the first document; save it as UTF-8")


def _starts(data: bytes) -> dict[str, list[tuple[str, int]]]:
    """The name and the line of each object in a file, by its kind."""
    found: dict[str, list[tuple[str, int]]] = {}
    with suppress(InputError):
        for value, line, *_ in read_documents(decode(data, ""), ""):
            found.setdefault(str(dig(value, "kind")), []).append((str(dig(value, "metadata", "name")), line))
    return found


def _climbs(file: Path, text: str, top: Path) -> bool:
    """Whether the path leaves the top on its way. In the copy, it would not come back."""
    return os.path.normpath(file.parent.relative_to(top) / text).split("/")[0] == ".."


def build_copy(files: Mapping[Path, bytes], kustomization: Path, runner: Runner, *flags: str) -> list[Definition]:
    """Builds files that are given by relative paths. Messages name them as if they lay in the runner's tree."""
    with scratch_folder(in_memory=True) as scratch:  # the files may hold decrypted values
        tree = replace(runner.tree, top=(top := scratch.resolve()), is_confined=True)
        for path, data in files.items():
            (top / path).parent.mkdir(parents=True, exist_ok=True)
            (top / path).write_bytes(data)
        name = tree.name(top / kustomization)
        return run_kustomize(top / kustomization.parent, name, replace(runner, tree=tree), *flags)
