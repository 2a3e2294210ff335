"""All that the operator remembers of one Install from one reconcile to the next."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from msgspec import structs

from moorage.errors import first_few
from moorage.operator.drift import DriftDetector
from moorage.operator.install import Install, Key, ReleaseStatus, Status
from moorage.operator.migrations import listed_releases
from moorage.operator.schedule import Schedule
from moorage.operator.status import Condition, Objects, Report, combined, listed


@dataclass
class InstallState:
    key: Key
    schedule: Schedule
    drift: DriftDetector
    uid: str = ""
    own_release: Key | None = None  # None for a project
    status: Status = field(default_factory=Status)  # as it is to be written, so a status that is wiped loses nothing
    releases: dict[Key, ReleaseStatus] = field(default_factory=dict)
    objects: dict[Key, Objects] = field(default_factory=dict)  # by release
    report: Report | None = None  # the last reconcile's report

    def take_in(self, install: Install, *, observing: bool) -> None:
        """Begins a reconcile from the Install as it was just read."""
        is_new = install.uid != self.uid  # an earlier Install may have had this name
        if is_new:
            self.uid, self.objects, self.report = install.uid, {}, None
        if is_new or observing:
            self.status = structs.replace(install.status)
        # The stored list wins, since a release counts as claimed only once that is written.
        self.own_release, self.releases = install.own_release, listed_releases(install, self.status.releases)

    @property
    def kept(self) -> list[Key]:
        """The releases that are still in the source."""
        return [key for key, each in self.releases.items() if not each.left]

    def claim(self, wanted: Mapping[Key, tuple[str, ...]]) -> bool:
        """Lists these releases with their needs, and any other as having left the source. Says whether one is new."""
        is_new, before, self.releases = not set(wanted) <= set(self.kept), self.releases, {}
        for key, needs in wanted.items():
            entry = before.get(key) or ReleaseStatus(key.name, key.namespace, "Pending")
            self.releases[key] = structs.replace(entry, needs=needs, left=False)
        for key, entry in before.items():
            self.releases.setdefault(key, structs.replace(entry, state="Warning", message="", left=True))
        return is_new

    def left_warnings(self) -> list[str]:
        left = [key for key, each in self.releases.items() if each.left]
        commands = first_few([f"moorage delete {key.name} -n {key.namespace}" for key in left])
        return [f"{first_few(list(map(str, left)))} left the source and stayed; to remove: {commands}"] if left else []

    def reporting(self, condition: Condition, warnings: Iterable[str] = ()) -> Report:
        """Returns a report of this condition, with the releases as they stand now."""
        parts = self.objects = {key: self.objects[key] for key in self.kept if key in self.objects}
        if self.own_release:
            objects = parts.get(self.own_release, Objects())
        else:  # a project's status lists no object that is ready, so those need not be remembered
            objects = combined(parts)
            self.objects = {key: each if each.unready else replace(each, entries={}) for key, each in parts.items()}
        self.status.releases = listed(self.releases, parts)
        return Report(condition, objects, tuple(warnings), structs.replace(self.status))
