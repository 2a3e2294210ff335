"""A project as data: its releases in one environment, with every default and variable filled in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from moorage.errors import InputError, did_you_mean
from moorage.health.rules import HealthRule
from moorage.sources.project.sources import Sources


class ProjectRelease(msgspec.Struct, frozen=True, kw_only=True):
    """One release, as it is to be on one cluster."""

    name: str
    sources: Sources
    context: str = ""  # empty if the environment names none
    namespace: str | None = None
    needs: tuple[str, ...] = ()
    enabled: bool = True
    options: Mapping[str, Any] = {}  # what the file sets of the keywords of `apply`, such as create_namespace
    origin: str = ""  # file:line


class Project(msgspec.Struct, frozen=True, kw_only=True):
    """What a `moorage.yaml` describes. What the file leaves out is None or empty."""

    # These seven are for the form with one release.
    name: str | None
    sources: Sources
    namespace: str | None
    platform: str | None
    config: dict[str, dict[str, str]]
    ignore_paths: tuple[str, ...]
    health_rules: tuple[HealthRule, ...]

    releases: tuple[ProjectRelease, ...] = ()  # context by context, each in the file's order
    is_single: bool = True  # the file has the form with one release
    path: Path = Path("moorage.yaml")
    env: str = ""
    environments: tuple[str, ...] = ()  # all that the file has
    stages: tuple[tuple[str, ...], ...] = (("",),)  # of contexts
    selected: str | None = None  # commands act on this release alone

    def on(self, context: str) -> tuple[ProjectRelease, ...]:
        """The releases that are enabled on that context."""
        return tuple(each for each in self.releases if each.context == context and each.enabled)

    def chosen(self, context: str) -> tuple[ProjectRelease, ...]:
        """Those that a command acts on."""
        if self.selected is None:
            return self.on(context)
        if found := tuple(each for each in self.on(context) if each.name == self.selected):
            return found
        names = [each.name for each in self.releases]
        if self.selected in names:
            raise InputError(f"{self.path}: release {self.selected} is not enabled{f' in {self.env}' * bool(self.env)}")
        raise InputError(f"{self.path} has no release {self.selected}{did_you_mean(self.selected, names)}")
