"""All that the operator remembers of one Install from one reconcile to the next."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from msgspec import structs

from moorage.errors import did_you_mean, first_few
from moorage.messages import Message
from moorage.operator.changes import Fingerprints
from moorage.operator.drift import DriftDetector
from moorage.operator.install import Install, Key, ReleaseStatus, Status
from moorage.operator.migrations import listed_releases
from moorage.operator.reasons import Reason
from moorage.operator.schedule import Schedule
from moorage.operator.status import BRIEF, Condition, Objects, Report, combined, listed
from moorage.sources.project.model import ProjectRelease

RELEASE_SUSPENDED = Condition("Pending", Reason.SUSPENDED, "suspended: it is neither applied, repaired nor pruned")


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
    fingerprints: Fingerprints = field(default_factory=dict)  # of the project, if the last run applied all of it
    report: Report | None = None  # the last reconcile's report

    def take_in(self, install: Install, *, observing: bool) -> None:
        """Begins a reconcile from the Install as it was just read."""
        is_new = install.uid != self.uid  # an earlier Install may have had this name
        if is_new:
            self.uid, self.objects, self.fingerprints, self.report = install.uid, {}, {}, None
        if is_new or observing:
            self.status = structs.replace(install.status)
        # The stored list wins, since a release counts as claimed only once that is written.
        self.own_release, self.releases = install.own_release, listed_releases(install, self.status.releases)
        for key, each in self.releases.items():  # suspending and resuming must work while the source is unusable
            if each.name in install.suspended_releases:
                self.releases[key] = _set_aside(each, RELEASE_SUSPENDED)
            elif each.reason == Reason.SUSPENDED and install.status.observed_generation != install.generation:
                self.releases[key] = _set_aside(each, None)

    @property
    def kept(self) -> list[Key]:
        """The releases that the Install has claimed, and that are still in the source."""
        return [key for key, each in self.releases.items() if each.is_kept]

    @property
    def repaired(self) -> list[Key]:
        """The releases whose drift is watched for and repaired."""
        return [key for key in self.kept if self.releases[key].reason != Reason.SUSPENDED]

    def claim(self, wanted: Mapping[Key, ProjectRelease]) -> bool:
        """Lists these releases, and says whether one is newly claimed. One that is not going to run claims nothing.

        Any other release has left the source, unless one is unreadable: it may be that one's child, or its former self.
        """
        kept, before, self.releases = set(self.kept), self.releases, {}
        for key, release in wanted.items():
            entry = before.get(key) or ReleaseStatus(key.name, key.namespace, "Pending")
            self.releases[key] = structs.replace(
                entry,
                name=release.name,
                release_name="" if key.name == release.name else key.name,
                needs=entry.needs if release.error and key in kept else release.needs,
                left=False,
                unclaimed=not (key in kept or release.may_run),
            )
        names, may_have_more = {each.name for each in wanted.values()}, any(each.error for each in wanted.values())
        for key, entry in before.items():
            if key in wanted or entry.unclaimed:
                continue
            stays = may_have_more and key in kept and entry.name not in names
            self.releases[key] = (
                entry if stays else structs.replace(entry, state="Warning", message="", reason="", left=True)
            )
        return not kept.issuperset(self.kept)

    def disclaim(self, keys: Iterable[Key]) -> None:
        for key in self.releases.keys() & keys:
            del self.releases[key]

    def set_aside(self, conditions: Mapping[Key, Condition]) -> None:
        """Notes why these releases do not run, and that all the others do."""
        for key, each in self.releases.items():
            if key in conditions or each.reason:
                self.releases[key] = _set_aside(each, conditions.get(key))

    def warnings(self, suspended: Iterable[str]) -> Iterator[Message]:
        """Warns of the releases that are not kept at their source. `suspended` holds the names that the spec gives."""
        names = [each.name for each in self.releases.values()]
        for name in suspended:
            text = f"release {name} is suspended"
            if name not in names:
                text = f"project.suspend names {name}, but the project has no such release{did_you_mean(name, names)}"
            yield Message(text, "release-suspended", release=name)
        if left := [key for key, each in self.releases.items() if each.left]:
            commands = first_few([f"moorage delete {key.name} -n {key.namespace}" for key in left])
            text = f"{first_few(list(map(str, left)))} left the source and stayed; to remove: {commands}"
            yield Message(text, "release-left", release=left[0].name, namespace=left[0].namespace)

    def reporting(self, condition: Condition, warnings: Iterable[Message] = ()) -> Report:
        """Returns a report of this condition, with the releases as they stand now."""
        parts = self.objects = {key: self.objects[key] for key in self.repaired if key in self.objects}
        if self.own_release:
            objects = parts.get(self.own_release, Objects())
        else:  # a project's status lists no object that is ready, so those need not be remembered
            objects = combined({self.releases[key].name: each for key, each in parts.items()})
            self.objects = {key: each if each.unready else replace(each, entries={}) for key, each in parts.items()}
        self.status.releases = listed(self.releases, parts)
        return Report(condition, objects, tuple(warnings), structs.replace(self.status))


def _set_aside(entry: ReleaseStatus, condition: Condition | None) -> ReleaseStatus:
    if not condition:
        return structs.replace(entry, state="Pending", reason="", message="")
    return structs.replace(
        entry, state=condition.state, reason=condition.reason, message=str(condition.message)[:BRIEF]
    )
