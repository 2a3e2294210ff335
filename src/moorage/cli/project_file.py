"""The `moorage.yaml` that a command runs beside, in the environment that `-e` names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import moorage
from moorage import report
from moorage.errors import did_you_mean

PROJECT_FILE = Path("moorage.yaml")


class ProjectFile:
    """The project file that the flags name, if any. A file with one release gives `single`, and is not `is_project`."""

    def __init__(
        self, path: Path | None, env: str | None, cluster: moorage.Cluster | None, reading: Mapping[str, Any]
    ) -> None:
        """`reading` holds the other keywords of `read_project`. A repository among them stands for the file."""
        repository = reading.get("argocd") or reading.get("flux")
        self.env, self.reading, self._cluster, self._file = env, reading, cluster, path
        self.path = path or (Path(repository) if repository else None)
        if not self.path and (idle := reading.keys() & {"given", "mirrors", "destinations"}):
            raise moorage.InputError(f"--{min(idle).removesuffix('s')} is for a repository; give --argocd or --flux")
        self._in = cache(self._read_in)
        if env and not path:
            raise moorage.InputError(
                f"-e {env}: there is no moorage.yaml here; name one with --project, or for Tanka, use --environment"
            )
        self._outline = self._read_outline(self.path) if self.path else None
        self.single = self._outline if self._outline and self._outline.standalone else None
        self.is_project = bool(self._outline and not self.single)

    def read(self) -> moorage.Project:
        return self._in(self.env)

    def in_each_environment(self) -> list[moorage.Project]:
        """The project in every environment, or in the one that was asked for."""
        assert self._outline
        if self.env or not self._outline.environments:
            return [self.read()]
        return [self._in(env) for env in self._outline.environments]

    def names(self) -> Iterator[str]:
        return (each.name for each in self._listed())

    def _listed(self) -> Iterator[moorage.ProjectRelease]:
        """The project's releases, context by context, since a name may depend on the context."""
        if not (self._outline and self.is_project):
            return
        yield from self._outline.listed()
        if any("${" in each.name for each in self._outline.releases_on(self._outline.contexts[0])):
            yield from (each for project in self.in_each_environment() for each in project.listed())

    def is_near(self, name: str) -> bool:
        """Whether the project has no release of this name, but one that was probably meant."""
        if name in self.names():
            return False
        return bool(did_you_mean(name, self.names())) or any(each.release_name == name for each in self._listed())

    def check_name(self, name: str) -> None:
        if name not in self.names():
            moorage.Selection(name).check(self._listed(), str(self.path))

    def require_env(self) -> None:
        if self._outline and self._outline.environments and not self.env:
            names = report.words.some(self._outline.environments, 10)
            raise moorage.InputError(f"{self.path} has environments, so this command needs -e with one of {names}")

    def _read_in(self, env: str | None) -> moorage.Project:
        return moorage.read_project(self._file, env=env, cluster=self._cluster, **self.reading)

    def _read_outline(self, path: Path) -> moorage.Project:
        """Read the project or, if a variable has no value without -e, its outline, which may be all that is needed."""
        try:
            return self.read()
        except moorage.InputError:
            if self.env or not self._file or not (outline := moorage.read_outline(path)).environments:
                raise
            return outline
