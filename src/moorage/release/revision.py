"""One entry of a release's history, and the run that made it."""

import re
from typing import Literal

import msgspec

RevisionResult = Literal["pending", "deployed", "partial", "failed", "interrupted"]

_CHART = re.compile(r"(.+?)-(v?\d+(?:\.\d+.*)?)")


class ChartVersion(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    version: str
    app_version: str = ""


class Rollback(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a project's rollback undoes: one run and all that follow it."""

    number: int
    started: str = ""  # picks one of several runs with that number; empty for all of them
    releases: tuple[str, ...] = ()  # as namespace/name; empty if the rollback is for all
    contexts: tuple[str, ...] = ()  # of the clusters that it is for


class RunDetails(msgspec.Struct, frozen=True, omit_defaults=True):
    """What all the revisions of one command have in common."""

    started: str  # RFC 3339 with microseconds, which tells the run from any other
    command: str
    number: int = 0  # counts the runs of a project in one environment; 0 for a release outside any project
    message: str = ""
    commit: str = ""  # of the project's file
    author: str = ""  # of that commit
    dirty: bool | None = None  # whether the working tree differed from the commit; None if that is not known
    undoes: Rollback | None = None


class Revision(msgspec.Struct, frozen=True, rename="camel"):
    release: str
    namespace: str
    number: int
    operation: str  # "install", "upgrade", "rollback to N", "run FLOW", "import" or "delete"
    result: RevisionResult
    by: str
    at: str  # RFC 3339, UTC
    objects: int
    changes: dict[str, int]  # action → how many objects
    changed: tuple[str, ...]  # the first few, such as "update Deployment shop/web"
    digest: str  # of the definitions and settings: equal digests mean equal content
    source: str = ""  # its charts, such as nginx-1.2.3, and then its git commits
    charts: tuple[ChartVersion, ...] = ()  # earlier versions stored neither this nor the fields below
    images: tuple[str, ...] = ()  # the first few
    run: RunDetails | None = None

    @property
    def restores(self) -> int | None:
        """The number of the revision that this one goes back to, if it is a rollback."""
        found = re.fullmatch("rollback to ([0-9]+)", self.operation)
        return int(found[1]) if found else None


def with_charts(revision: Revision) -> Revision:
    """Fill in the charts of an earlier version's revision from its source, which lacks their app versions."""
    if revision.charts:
        return revision
    named = filter(None, map(_CHART.fullmatch, revision.source.split(", ")))
    return msgspec.structs.replace(revision, charts=tuple(ChartVersion(each[1], each[2]) for each in named))


class Deployed(msgspec.Struct, frozen=True):
    """What one cluster of an environment has of a project's release."""

    env: str
    context: str  # empty if the environment names none
    release: str  # its name in the project
    namespace: str
    state: str  # the revision's result, or "not deployed", "disabled", "unreadable" or "unreachable"
    error: str = ""  # the cause of the last two
    revision: Revision | None = None  # the latest
