"""Detects drift of one Install from watches. This only prompts a reconcile, which reads the cluster afresh."""

from collections.abc import Callable, Iterable, Mapping

from moorage.engine.commands.values_from import resource_of
from moorage.engine.ssa.managers import MANAGER, stamp
from moorage.engine.ssa.ownership import is_terminating, uid_of
from moorage.kube.client import Client
from moorage.kube.resources import CONFIG_MAPS
from moorage.kube.watch import Changed
from moorage.manifest import kinds
from moorage.manifest.definition import Ref, labels_of
from moorage.messages import Message
from moorage.operator.informers import Informers, Scope, Subscription
from moorage.operator.install import Install, Key
from moorage.operator.schedule import Schedule
from moorage.release.applyset import PART_OF, applyset_id
from moorage.release.record import Member, Record


class DriftDetector:
    def __init__(
        self, informers: Informers, schedule: Schedule, on_event: Callable[[], None], *, observing: bool
    ) -> None:
        self.suspects: set[Key] = set()  # the releases that a watch has told of, since a repair last looked
        self._informers, self._schedule, self._on_event, self._observing = informers, schedule, on_event, observing
        self._members = Subscription(informers, self._on_member)
        self._source = Subscription(informers, self._on_source)
        self._values = Subscription(informers, self._on_values)  # the Install's own valuesFrom
        self._project_values = Subscription(informers, self._on_values)
        self._releases: dict[str, Key] = {}  # by id
        self._inventories: dict[Key, Mapping[Ref, Member]] = {}
        self._inventory: Mapping[Ref, Member] = {}  # of all releases together
        self._seen: dict[Ref, tuple[str, str] | None] = {}  # a UID and a stamp, or None for what is gone
        self._changed: set[Ref] = set()
        self._forbidden: set[Scope] = set()  # the watches over all namespaces that the account has been refused

    @property
    def sees_drift(self) -> bool:
        """Whether a member differs from the record. The echo of the operator's own write does not."""
        return any(
            (member := self._inventory.get(ref)) and self._seen[ref] != (member.uid, member.stamp)
            for ref in self._changed
        )

    @property
    def warnings(self) -> tuple[Message, ...]:
        watches = self._source, self._values, self._project_values, self._members
        return tuple(dict.fromkeys(warning for each in watches for warning in each.warnings))

    def forget(self) -> None:
        """Drops the changes seen so far, since the reconcile that begins will read the cluster for itself."""
        self._changed = set()
        self._seen = {ref: identity for ref, identity in self._seen.items() if identity}

    def suspect_all(self) -> None:
        self._schedule.needs_check = True
        self.suspects.update(self._releases.values())

    def take_suspects(self) -> set[Key]:
        suspects, self.suspects = self.suspects, set()
        return suspects

    async def follow_source(self, install: Install) -> None:
        named = install.spec.source.config_map_ref
        scope = Scope(install.account, CONFIG_MAPS, install.key.namespace, members=False)
        await self._source.follow({(scope, named.name)} if named else set())
        await self._values.follow(_watched(install, (each.ref(scope.namespace) for each in install.spec.values_from)))

    async def follow_project_values(self, install: Install, refs: Iterable[Ref]) -> None:
        """Watches the Secrets and ConfigMaps that the `valuesFrom` of a project's releases name."""
        await self._project_values.follow(_watched(install, refs))

    async def follow_members(self, keys: Iterable[Key], records: Mapping[Key, Record], tenant: Client) -> bool:
        """Watches the members of these releases, and says whether that takes a new watch.

        `records` holds those that have been read since the last call.
        """
        known = self._inventories | {key: record.inventory for key, record in records.items()}
        inventories = self._inventories = {key: known[key] for key in keys if key in known}
        members = [member for inventory in inventories.values() for member in inventory.values()]
        # Releases may share an object, and then its owner's entry counts.
        self._inventory = {member.ref: member for member in sorted(members, key=lambda member: not member.borrowed)}
        self._releases = {applyset_id(key.name, key.namespace): key for key in inventories}
        while True:
            scopes = await self._informers.scopes_of(members, tenant, self._forbidden)
            by_address = ((address, inventories[key]) for address, key in self._releases.items())
            wanted = {(scopes[ref], address) for address, refs in by_address for ref in refs if ref in scopes}
            is_new = await self._members.follow(wanted)
            failing = {each for each in self._members.failing if each.resource.namespaced and not each.namespace}
            if failing <= self._forbidden:
                return is_new
            self._forbidden |= failing

    def close(self) -> None:
        self._members.close()
        self._source.close()
        self._values.close()
        self._project_values.close()
        self.forget()

    def _on_member(self, change: Changed | None) -> None:
        if change is None:
            self.suspect_all()
        else:
            live, ref = change.object, Ref.of(change.object)
            if release := self._releases.get(labels_of(live).get(PART_OF, "")):
                self.suspects.add(release)
            is_gone = change.deleted or is_terminating(live)
            identity = None if is_gone else (uid_of(live), stamp(live, MANAGER))
            if self._seen.get(ref, ()) != identity:
                self._seen[ref] = identity
                self._changed.add(ref)
                self._schedule.needs_check |= self._observing  # an observer must report the acting operator's repair
            if member := self._inventory.get(ref):  # a repair does not wait for a CRD to be established
                self._schedule.needs_check |= member.has_status or ref.group_kind == kinds.CRD
        self._on_event()

    def _on_source(self, change: Changed | None) -> None:
        if change is None:
            self._schedule.missed_source = True
        else:
            self._schedule.note_source_seen(int(change.object["metadata"]["resourceVersion"]))
        self._on_event()

    def _on_values(self, _: Changed | None) -> None:
        """A run that is under way is not interrupted, since it may have written this object itself."""
        self._schedule.missed_source = True
        self._on_event()


def _watched(install: Install, refs: Iterable[Ref]) -> set[tuple[Scope, str]]:
    return {(Scope(install.account, resource_of(ref), ref.namespace, members=False), ref.name) for ref in refs}
