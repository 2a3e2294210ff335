"""The charts that a kustomization and its bases name under `helmCharts`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Json, blaming, dig, strings_at
from moorage.sources.fetch.locate import KUSTOMIZATIONS
from moorage.sources.fetch.remote import RemoteChart, RemoteFile, Repository
from moorage.sources.fetch.remote_bases import REMOTE, remote_base
from moorage.sources.files import Tree
from moorage.sources.yaml.reader import read_documents

_Word = Annotated[str, msgspec.Meta(pattern=r"\A(\w[\w.+-]*)?\Z")]
_SPELLINGS = {"helmcharts": "helmCharts", "helmglobals": "helmGlobals", "helmchartinflationgenerator": "helmCharts"}


class _Entry(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """kustomize hands these to Helm, so the patterns keep out flags and templates."""

    name: Annotated[str, msgspec.Meta(pattern=r"\A\w[\w./-]*\Z")]
    version: str = ""
    repo: str = ""
    release_name: _Word = ""
    name_template: _Word = ""
    namespace: str = ""
    values_file: str = ""
    additional_values_files: list[str] | None = None
    values_inline: Json | None = None
    values_merge: str = ""
    include_crds: bool = msgspec.field(name="includeCRDs", default=False)
    skip_hooks: bool = False
    skip_tests: bool = False
    api_versions: list[str] | None = None
    kube_version: str = ""
    devel: bool = False
    debug: bool = False


class NamedChart(NamedTuple):
    folder: Path  # where kustomize looks for it
    remote: RemoteChart | None  # None if that folder exists
    named_in: Path


def named_charts(folder: Path, content: Json | None, tree: Tree) -> list[NamedChart]:
    """Finds the charts of the folder's kustomization, which `content` stands in for, and of those that it includes."""
    found = (each for file, value in kustomizations(folder, content, tree) for each in charts_of(file, value, tree))
    return list({each.folder: each for each in reversed(list(found))}.values())


def remote_bases(folder: Path, tree: Tree) -> Iterator[tuple[RemoteFile | Repository, str]]:
    """Yields each remote base that the local kustomizations name, with its path if it is a repository."""
    for file, content in kustomizations(folder, None, tree):
        with blaming(tree.name(file)):
            yield from [remote_base(each) for each in _bases(content) if REMOTE.match(each)]


def _bases(content: Json) -> Iterator[str]:
    return (each for field in ("resources", "bases", "components") for each in strings_at(content, field))


def kustomizations(folder: Path, content: Json | None, tree: Tree) -> Iterator[tuple[Path, Json]]:
    """Yields each local kustomization that is reached. What cannot be read is left for kustomize to report."""
    seen, waiting = set(), [(folder.resolve(), content)]
    while waiting:
        folder, content = waiting.pop()
        if not (tree.allows(folder) and (real := os.path.realpath(folder)) not in seen):
            continue
        seen.add(real)
        for file in filter(os.path.isfile, (folder / name for name in KUSTOMIZATIONS)):
            if isinstance(value := _content_of(file, tree) if content is None else content, dict):
                yield file, value
                waiting += ((Path(os.path.normpath(folder / each)), None) for each in _bases(value))


def charts_of(file: Path, content: Json, tree: Tree) -> Iterator[NamedChart]:
    """Yields one kustomization's charts, and refuses what would lead kustomize or Helm out of the tree."""
    name = tree.name(file)
    for key in content:
        if (spelling := _SPELLINGS.get(key.casefold(), key)) != key:
            raise InputError(f"{name}: write {spelling} in place of {key}")
    settings = content.get("helmGlobals") or {}
    if not isinstance(settings, dict) or settings.keys() - {"chartHome", "configHome"}:
        raise InputError(f"{name}: helmGlobals takes chartHome and configHome")
    try:
        entries = msgspec.convert(content.get("helmCharts") or [], list[_Entry])
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: {str(error).replace('`$', '`helmCharts')}") from None
    for entry in entries:
        versioned = f"{entry.name}-{entry.version}" if entry.version and entry.repo else ""
        inner = os.path.normpath(Path(str(dig(settings, "chartHome") or "charts"), versioned, entry.name))
        folder = Path(os.path.normpath(file.parent / inner))
        if inner.startswith("/") or not tree.allows(folder) or (tree.top and _climbs(file, inner, tree.top)):
            raise InputError(f"{name}: the chart {entry.name} lies at {inner}, which is not inside the source")
        if folder.is_dir():
            yield NamedChart(folder, None, file)
        elif re.match(r"\w+://", entry.repo):
            version = entry.version or (">0.0.0-0" if entry.devel else None)
            yield NamedChart(folder, RemoteChart(entry.name, entry.repo, version), file)
        else:
            raise InputError(f"{name}: the chart {entry.name} has no URL under repo, and there is no folder {inner}")


def _climbs(file: Path, inner: str, top: Path) -> bool:
    return os.path.normpath(file.parent.relative_to(top) / inner).split("/")[0] == ".."


def _content_of(file: Path, tree: Tree) -> Any:
    with suppress(InputError):
        return next((each.value for each in read_documents(tree.text(file), tree.name(file))), None)
    return None
