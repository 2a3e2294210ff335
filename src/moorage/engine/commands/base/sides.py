"""Rendering a project's releases on both sides, except for the charts whose inputs are the same."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import replace

from moorage.engine.commands.compare import Key, keyed
from moorage.engine.commands.offline import OfflineProject
from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.manifest import Manifest
from moorage.manifest.versions import Assumed
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import AT_ONCE, resolve
from moorage.sources.fetch.snapshot import Snapshot
from moorage.sources.fetch.sops_stand_ins import Encrypted
from moorage.sources.project.model import Project, ProjectRelease
from moorage.sources.render.capabilities import crds_in
from moorage.sources.render.facts import served_by
from moorage.sources.render.fingerprint import inputs_of
from moorage.sources.render.mentions import may_mention
from moorage.sources.threads import map_in_threads

T = TypeVar("T")


@dataclass
class Version:
    """A release as one side has it. With no manifest and no error, it has not been rendered."""

    release: ProjectRelease
    parent: "Version | None" = None
    error: str = ""
    snapshot: Snapshot | None = None
    manifest: Manifest | None = None
    objects: Mapping[Key, Definition] = field(default_factory=dict)

    @property
    def is_unread(self) -> bool:
        return not (self.snapshot or self.error)

    @property
    def encrypted(self) -> Mapping[str, Encrypted]:
        return self.snapshot.encrypted if self.snapshot else {}

    @property
    def cluster(self) -> str:
        """The destination that holds the controller's object."""
        return self.parent.release.destination if self.parent else ""


Versions = dict[Hashable, Version]  # by what the release is known by on both sides


@dataclass(frozen=True)
class Rendering:
    keywords: Mapping[str, Any]
    assumed: Assumed
    fetcher: Fetcher
    selected: str | None
    base_fetcher: Fetcher | None = None  # if the base has other pins than the lock file gives

    def both(self, old: Sequence[ProjectRelease], new: Sequence[ProjectRelease]) -> tuple[Versions, Versions]:
        """Leaves a release out only while it can neither be changed by the others nor change what is said of them."""
        base, head = _versions(_as_renamed(old, new)), _versions(new)
        # The head starts first, since its renderings are less often in the cache.
        fetchers = (head, self.fetcher), (base, self.base_fetcher or self.fetcher)
        self._in_parallel(_resolve, [(v, fetcher) for side, fetcher in fetchers for v in side.values() if v.is_unread])
        same = {key for key in base.keys() & head.keys() if self._is_same(base[key], head[key])}
        while True:
            differing = [([v for key, v in side.items() if key not in same], fetcher) for side, fetcher in fetchers]
            self._in_parallel(self._render, differing)
            words = set(_open_questions(base, head))
            needed = {key for key in same if words and (found := head[key].snapshot) and may_mention(found, words)}
            if not needed:
                return base, head
            same -= needed

    def _in_parallel(self, work: Callable[[T, Fetcher], None], each_with: Sequence[tuple[T, Fetcher]]) -> None:
        map_in_threads(lambda pair: work(*pair), each_with, AT_ONCE, self.fetcher.stop)

    def _is_same(self, old: Version, new: Version) -> bool:
        """Other sources than charts cost little to read, or have no fingerprint."""
        if not (old.snapshot and new.snapshot and new.snapshot.has_charts) or new.release.name == self.selected:
            return False
        if new.snapshot.unread:  # another release may define its valuesFrom
            return False
        facts = [(r.release_name, r.namespace, r.destination, r.options) for r in (old.release, new.release)]
        inputs = facts[0] == facts[1] and old.encrypted == new.encrypted and inputs_of(old.snapshot)
        return bool(inputs) and inputs == inputs_of(new.snapshot)

    def _render(self, versions: Collection[Version], fetcher: Fetcher) -> None:
        releases = [replace(each.release, needs=()) for each in versions]
        project = Project(releases_on=lambda _: releases)
        read = OfflineProject(project, "", self.keywords, self.assumed, fetcher, is_lenient=True)
        manifests = read.manifests()
        bundles = read.bundles(manifests, "default")
        for each in versions:
            name = each.release.name
            each.error, each.manifest = read.errors.get(name, ""), manifests.get(name)
            each.objects = keyed(bundles[name].objects) if name in bundles else {}


def _resolve(version: Version, fetcher: Fetcher) -> None:
    with suppress(InputError):  # rendering the release says why
        version.snapshot = resolve(version.release.sources, fetcher)


def _as_renamed(old: Sequence[ProjectRelease], new: Sequence[ProjectRelease]) -> list[ProjectRelease]:
    """Gives an old release the new name of the same release on the cluster, since such a rename changes nothing."""
    before, after = ({each.name: (each.namespace, each.release_name) for each in side} for side in (old, new))
    added = {each: name for name, each in after.items() if name not in before}
    names = {name: name if name in after else added.get(each, name) for name, each in before.items()}

    def renamed(release: ProjectRelease) -> ProjectRelease:
        needs = tuple(names.get(each, each) for each in release.needs)
        return replace(release, name=names[release.name], stored_name=release.release_name, needs=needs)

    return [each if each.controller else renamed(each) for each in old]


def _versions(releases: Sequence[ProjectRelease]) -> Versions:
    """A repository's release is known by its controller's object, since its name depends on what others there are."""
    by_name = {each.name: Version(each, error=each.error, snapshot=_as_read(each)) for each in releases}
    versions: Versions = {}
    for name, version in by_name.items():
        version.parent = by_name.get(version.release.parent)
        key = version.cluster, version.release.controller
        versions[key if version.release.controller and key not in versions else name] = version
    return versions


def _as_read(release: ProjectRelease) -> Snapshot | None:
    """The snapshot that reading a repository has left, unless the release has been given other sources since."""
    return release.snapshot if release.snapshot and release.snapshot.sources is release.sources else None


def _open_questions(base: Versions, head: Versions) -> Iterator[str]:
    """Yields the words that a chart must have, to bear on what the rendered releases have shown."""
    versions = [*base.values(), *head.values()]
    asks = any(chart.asks for each in versions if each.manifest is not None for chart in each.manifest.charts)
    if asks or any(each.error and each.snapshot and each.snapshot.has_charts for each in versions):
        yield kinds.CRD[1]
    before, after = ([d for each in side.values() for d in each.objects.values()] for side in (base, head))
    if served_by(each.body for each in crds_in(before)) != served_by(each.body for each in crds_in(after)):
        yield "Capabilities"
    gone: set[Ref] = {each.ref for each in before} ^ {each.ref for each in after}
    if any(ref.group_kind in kinds.CONTAINERS for ref in gone):  # releases may share these
        yield from (kinds.CRD[1], "kind: Namespace", '"Namespace"')
    if any(ref.group not in kinds.BUILT_IN_GROUPS for ref in gone):  # its CRD says whether it has a namespace
        yield kinds.CRD[1]
