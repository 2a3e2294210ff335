"""Reading the same project from each copy of a checkout, confined to that copy."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.files import Tree
from moorage.sources.project.model import PROJECT_FILE, Project, ProjectRelease
from moorage.sources.project.read import read_contexts, read_outline
from moorage.sources.project.selection import Selection
from moorage.sources.project.sources import (
    ChartSource,
    OptionalFile,
    RemoteFolder,
    Sources,
    Translated,
    assigned_files,
    is_chart_name,
    is_remote,
    is_repository_chart,
)
from moorage.sources.repositories.mirrors import MirroredFetcher
from moorage.sources.repositories.read import read_project
from moorage.sources.repositories.translator import RENDER_SECONDS
from moorage.sources.repositories.worktree import WorkTree

NAMELESS = "release"


@dataclass(frozen=True, kw_only=True)
class Subject:
    """What the user asks to compare. Its paths are those of the real checkout."""

    path: str | Path | None
    selection: Selection
    sources: Sources | None
    namespace: str | None
    env: str | None
    context: str | None
    repository: Mapping[str, str | Path]  # empty, or the keyword of `read_project` that names one
    given: Sequence[str | Path]
    mirrors: Mapping[str, str | Path]
    assumed: Mapping[str, Any] = field(default_factory=dict)  # keywords of `read_project`

    @property
    def release(self) -> str | None:
        return self.selection.name

    @property
    def entry(self) -> Path:
        """The file or folder that says what there is."""
        paths = self.sources.paths if self.sources else ()
        local = (each for each in paths if isinstance(each, str | Path) and os.path.lexists(each))
        return Path(next(iter(self.repository.values()), None) or self.path or next(local, PROJECT_FILE))


@dataclass(frozen=True)
class Side:
    tree: Tree
    head: Tree  # the copy of the working tree, which may be this side's
    checkout: WorkTree  # the real one
    fetcher: Fetcher  # both sides share it, so that a range of versions means the same on both

    @property
    def top(self) -> Path:
        assert self.tree.top
        return self.tree.top

    def projects(self, subject: Subject) -> dict[str, Project]:
        """The project in each of its environments, or in the one that is asked for, if this side has it."""
        found = self._read(subject)
        if not ((sources := subject.sources) and (sources.paths or found)):
            return {env: self._confined(each, subject) for env, each in found.items()}
        name, own = subject.release, self._keywords(sources)
        if sources.paths and not own["paths"]:
            return {}
        if sources.paths and not subject.env and not any(_has(each, name) for each in found.values()):
            found = {"": Project.of(name or NAMELESS)}
        if not name and (subject.selection or not all(each.standalone for each in found.values())):
            raise InputError("--values, --set and the like need the NAME of the release that they are for")
        selected = {env: each.select(name or each.releases[0].name or NAMELESS, **own) for env, each in found.items()}
        return {env: self._confined(replace(each, selection=Selection()), subject) for env, each in selected.items()}

    def _read(self, subject: Subject) -> dict[str, Project]:
        named = subject.path or next(iter(subject.repository.values()), None)
        if not named and subject.sources and subject.sources.paths:
            return {}
        entry = self._inside(named or PROJECT_FILE)
        if not subject.repository and entry.is_dir():
            entry /= PROJECT_FILE
        if not os.path.lexists(entry):
            return {}
        # Both sides are told the same commit, so that an id which only says which side it is makes no difference.
        reading: dict[str, Any] = {
            "given": list(map(self._input, subject.given)),
            "mirrors": self._mirrors(subject),
            "work_tree": replace(self.checkout, top=self.top, gaps=self.tree.gaps),
            "fetcher": self.fetcher,
            **subject.assumed,
        }
        if subject.repository:
            return {"": read_project(**dict.fromkeys(subject.repository, entry), **reading)}  # type: ignore[arg-type]
        names = read_outline(entry).environments or ("",)
        found = {}
        for env in (each for each in names if subject.env in (None, each) or not each):
            contexts = read_contexts(entry, env)
            if not (subject.context and contexts) or subject.context in contexts:
                found[env] = read_project(entry, env=env, cluster=Cluster(context=subject.context), **reading)
        return found

    def _confined(self, project: Project, subject: Subject) -> Project:
        fetcher = MirroredFetcher(self._mirrors(subject), self.fetcher, knows_helm_names=True)

        def confined(release: ProjectRelease) -> ProjectRelease:
            if release.controller:
                return release
            name, namespace = release.name, release.namespace
            if project.standalone or name == subject.release:
                name, namespace = subject.release or name or NAMELESS, subject.namespace or namespace
            sources = replace(
                release.sources, root=self.top, time_limit=RENDER_SECONDS, fetcher=fetcher, translated=Translated()
            )
            return msgspec.structs.replace(release, name=name, namespace=namespace, sources=sources)

        project = replace(project.without_keys(), part_on=None)  # that would give releases that are not confined
        return replace(project, releases_on=cache(lambda context: list(map(confined, project.releases_on(context)))))

    def _keywords(self, sources: Sources) -> dict[str, Any]:
        """What is set in the user's sources, with this side's files. A path that only the working tree has is new."""
        own = {key: value for key, value in vars(sources).items() if value and key not in ("written", "root")}
        if sources.paths:
            paths = [self._source(each, sources) for each in sources.paths]
            own["paths"] = [each for each in paths if not self._is_new(each)]
        if sources.lock:
            own["lock"] = self._inside(sources.lock)
        return own | self._values(sources)

    def _source(self, given: Any, sources: Sources) -> Any:
        if isinstance(given, RemoteFolder):
            return replace(given, values=list(map(self._file, given.values)))
        if isinstance(given, ChartSource):
            chart = given.chart if given.repo else self._source(given.chart, sources)
            return replace(given, chart=chart, **self._values(given))
        is_chart = isinstance(given, str) and is_repository_chart(given, Path())
        if (sources.repo and is_chart_name(given)) or (is_chart and not self._inside(given).exists()):
            return given
        return self._file(given)

    def _values(self, settings: Sources | ChartSource) -> dict[str, Any]:
        files = [(key, str(self._file(file))) for each in settings.set_file for key, file in assigned_files(each)]
        assignments = [f"{key}=" + re.sub(r"[,\\]", r"\\\g<0>", file) for key, file in files]
        return {"values": list(map(self._file, settings.values)), "set_file": assignments}

    def _file(self, given: Any) -> Any:
        if given == "-":
            raise InputError("--base compares files in git, so it cannot read standard input")
        if isinstance(given, OptionalFile):
            return OptionalFile(self._file(given.path))
        if isinstance(given, Mapping) or is_remote(given):
            return given
        inner = self._inside(given).relative_to(self.top)
        if Path(given).is_file() and not os.path.lexists(self.head.path(inner)):
            raise InputError(f"--base reads only what git would commit, and that leaves out {given}")
        return self.top / inner

    def _is_new(self, source: Any) -> bool:
        if not isinstance(source, Path) or os.path.lexists(source):
            return False
        nearest = next(filter(os.path.lexists, source.parents))
        is_gap = not nearest.is_dir() or any(self.top / folder == nearest for folder, _ in self.tree.gaps)
        return not is_gap and os.path.lexists(self.head.path(source.relative_to(self.top)))

    def _mirrors(self, subject: Subject) -> dict[str, str | Path]:
        return {url: self._input(to) if os.path.lexists(to) else to for url, to in subject.mirrors.items()}

    def _input(self, given: str | Path) -> str | Path:
        """An input from outside the project is this side's if the side has it, since a pull request may change it."""
        if is_remote(given) or (inner := self._relative(given)) is None:
            return given
        return next(filter(os.path.lexists, (self.top / inner, self.head.path(inner))), given)

    def _inside(self, given: str | Path) -> Path:
        if (inner := self._relative(given)) is None:
            raise InputError(
                f"{given} is outside the checkout {self.checkout.top}, and --base reads only what is in it"
            )
        return self.top / inner

    def _relative(self, given: str | Path) -> Path | None:
        """Links in the checkout are left for each side to follow, but the way to the checkout may have some too."""
        path = Path(os.path.abspath(given))  # noqa: PTH100
        top = next((up for up in reversed((path, *path.parents)) if up.resolve() == self.checkout.top), None)
        return path.relative_to(top) if top else None


def _has(project: Project, name: str | None) -> bool:
    return project.standalone or any(each.name == name for each in project.releases)
