"""A first project file, from what a folder holds."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from moorage.errors import InputError, first_few
from moorage.manifest.definition import Json, dig, strings_at
from moorage.manifest.shape import is_list
from moorage.sources.fetch.locate import KUSTOMIZATIONS, Form, discover
from moorage.sources.files import Tree
from moorage.sources.project.model import PROJECT_FILE
from moorage.sources.project.write import comment, section
from moorage.sources.repositories.recognise import argocd_paths, flux_folders
from moorage.sources.yaml.reader import read_documents

_FOREIGN = {"node_modules", "vendor", "venv", "testdata"}
# A release is named after the nearest folder whose name is none of these.
_GENERIC = {"base", "chart", "charts", "deploy", "helm", "k8s", "kubernetes", "kustomize", "manifests"}
_VARIANTS = ("overlays", "environments")  # each folder in one of these is the same application again

_HEAD = """\
# Try `moorage plan`, then `moorage apply`. Paths are relative to this file.

defaults:  # any key of a release
  createNamespace: true

"""
_REPOSITORY_HEAD = """\
# Try `moorage lint`, then `moorage plan`. Paths are relative to this file.

"""
_TAIL = """
# A release may also have:
#     namespace: shop                 # the default is that of the kubeconfig's context
#     values: [values/shop.yaml, {host: "${domain}"}]
#     images: {example.com/web: ":1.4"}
#     needs: [database]               # only for order that no manifest shows

# With environments, `moorage apply -e prod` touches these contexts and no other:
# environments:
#   prod:
#     contexts: [canary, [eu, us]]    # canary, then eu and us at once
#     vars: {domain: example.com}
"""


def init(folder: str | Path = ".") -> Path:
    """Write `moorage.yaml` in the folder, and return its path. One that exists is an InputError, and is left alone.

    Each chart, kustomization, Tanka environment and folder of manifests becomes a release. An Argo CD or Flux
    repository is named as it is.
    """
    path = Path(folder, PROJECT_FILE)
    if not path.parent.is_dir():
        raise InputError(f"{folder}: no such folder")
    if not (text := _for_repository(root := path.parent.resolve())):
        releases, remarks = _releases(root)
        text = _HEAD + "".join(map(comment, remarks)) + section("releases", releases) + _TAIL
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists already; edit it, or move it away first") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return path


def _for_repository(root: Path) -> str:
    """The file for an Argo CD or Flux repository, or nothing. Each of several clusters becomes an environment."""
    documents = [
        (file, each) for file in _yaml_files(root) for each in _documents(file, mentioning=("argoproj.io", "fluxcd."))
    ]
    for key, paths in ("flux", flux_folders(documents, root)), ("argocd", argocd_paths(documents, root)):
        places = [each.relative_to(root).as_posix() for each in paths if each.is_relative_to(root)]
        if len(places) == 1:
            return _REPOSITORY_HEAD + section(key, places[0])
        if places:
            stems = [Path(each).stem for each in places]
            names = stems if len(set(stems)) == len(stems) else [re.sub(r"\W+", "-", each) for each in places]
            environments = {name: {key: place} for name, place in zip(names, places, strict=True)}
            return _REPOSITORY_HEAD + section("environments", environments)
    return ""


def _yaml_files(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(each for each in folders if not each.startswith(".") and each not in _FOREIGN)
        yield from (Path(folder, name) for name in sorted(files) if name.endswith((".yaml", ".yml")))


def _releases(root: Path) -> tuple[list[Json], list[str]]:
    """The releases, and what to say about them."""
    found = {Path(each.where): each.form for each in discover(root)}
    included = {each for path, form in found.items() if form is Form.KUSTOMIZE for each in _included(path)}
    usable = [
        path
        for path, form in found.items()
        if path not in included and _FOREIGN.isdisjoint(path.relative_to(root).parts) and _is_deployable(path, form)
    ]
    groups: dict[Path, list[Path]] = {}
    homes = {path.parent for path in usable if found[path] is Form.FILE}
    for path in usable:
        if found[path] is Form.FILE:  # it goes with the outermost folder that has manifests, short of the root
            home = next((each for each in reversed(path.parents) if each in homes and each != root), root)
        else:
            home = next((each for each in path.parents if each.name in _VARIANTS and root in each.parents), path)
        groups.setdefault(home, []).append(path)
    releases: dict[str, Json] = {}
    remarks = []
    for home, paths in groups.items():
        name = next(each for each in _names(home, root) if each not in releases)
        if all(found[path] is not Form.FILE for path in paths):
            if others := [path.relative_to(root).as_posix() for path in paths[1:]]:
                remarks.append(f"Also found for {name}: {first_few(others, 10)}. With environments, use ${{env}}.")
            paths = paths[:1]
        elif home != root and paths == [path for path in found if home in path.parents]:
            paths = [home]
        releases[name] = {"name": name, "sources": [path.relative_to(root).as_posix() for path in paths]}
    if not releases:
        starter = {"name": next(_names(root, root)), "sources": ["deploy"]}
        return [starter], ["No manifests were found here. Put some in deploy/, or name other sources."]
    return list(releases.values()), remarks


def _documents(file: Path, mentioning: Iterable[str] = ("",)) -> list[Any]:
    """A file that cannot be read, such as a template, has none."""
    with suppress(InputError):
        if any(map((text := Tree().text(file)).__contains__, mentioning)):
            return [each.value for each in read_documents(text, str(file))]
    return []


def _kustomization(folder: Path) -> list[Any]:
    return [each for name in KUSTOMIZATIONS for each in _documents(folder / name)]


def _included(folder: Path) -> Iterator[Path]:
    for each in _kustomization(folder):
        for key in "resources", "bases", "components":
            yield from (Path(os.path.normpath(folder / entry)) for entry in strings_at(each, key))


def _is_deployable(path: Path, form: Form) -> bool:
    match form:
        case Form.FILE:
            return any(
                dig(each, "apiVersion") and (dig(each, "metadata") or is_list(each)) for each in _documents(path)
            )
        case Form.CHART:
            return all(dig(each, "type") != "library" for each in _documents(path / "Chart.yaml"))
        case Form.KUSTOMIZE:
            return all(dig(each, "kind") != "Component" for each in _kustomization(path))
    return True


def _names(home: Path, root: Path) -> Iterator[str]:
    """Names for the release in this folder, the best first."""
    words = [root.name, *home.relative_to(root).parts]
    words = [word for word in words if word not in _VARIANTS] or words
    specific = [word for word in words if word not in _GENERIC] or words
    names = [
        re.sub("[^a-z0-9]+", "-", text.lower())[-40:].strip("-") or "app"
        for text in (specific[-1], "-".join(words[-2:]))
    ]
    yield from names
    yield from (f"{names[0]}-{number}" for number in count(2))
