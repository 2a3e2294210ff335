"""Finding where an Argo CD or Flux repository starts, for a first project file."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from moorage.manifest.definition import Json, dig, mapping_at, mappings_at

_ARGO = {("argoproj.io", "Application"), ("argoproj.io", "ApplicationSet")}
_FLUX = {("kustomize.toolkit.fluxcd.io", "Kustomization"), ("fluxcd.controlplane.io", "FluxInstance")}


class _Parent(NamedTuple):
    """A controller's object, and the folders that it reads."""

    file: Path
    folders: list[Path]


def flux_folders(documents: Iterable[tuple[Path, Any]], top: Path) -> list[Path]:
    """The folders of clusters: those that sync themselves, or else those whose Kustomizations nothing else reads."""
    parents = [_Parent(file, _folders(body, top)) for file, body in documents if _kind(body) in _FLUX]
    own = {folder for each in parents for folder in each.folders if each.file.is_relative_to(folder)}
    outermost = own or {each.file.parent for each in _unread(parents)}
    return sorted(each for each in outermost if outermost.isdisjoint(each.parents))


def argocd_paths(documents: Iterable[tuple[Path, Any]], top: Path) -> list[Path]:
    """The files of the Applications that no other one reads, or their folder if it holds several."""
    parents = [_Parent(file, _folders(body, top)) for file, body in documents if _kind(body) in _ARGO]
    files = sorted({each.file for each in _unread(parents)})
    folders = [each.parent for each in files]
    return sorted({each.parent if folders.count(each.parent) > 1 and each.parent != top else each for each in files})


def _unread(parents: list[_Parent]) -> list[_Parent]:
    def is_read(one: _Parent) -> bool:
        return any(one.file.is_relative_to(folder) for each in parents if each is not one for folder in each.folders)

    return [each for each in parents if not is_read(each)]


def _kind(body: Any) -> tuple[str, str]:
    return str(dig(body, "apiVersion")).partition("/")[0], str(dig(body, "kind"))


def _folders(body: Json, top: Path) -> list[Path]:
    spec = mapping_at(body, "spec")
    sources = spec, spec.get("sync"), spec.get("source"), *mappings_at(spec, "sources")
    paths = (path for each in sources if isinstance(path := dig(each, "path"), str))
    return [Path(os.path.normpath(top / path.lstrip("/"))) for path in paths]
