"""The releases that one Install holds, during one reconcile: their records, and how each of them stands."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from msgspec import structs

from moorage.errors import first_few
from moorage.kube.client import Client
from moorage.kube.retry import unless_forbidden
from moorage.operator.install import Held, Install, Key
from moorage.operator.status import Condition, Objects, Report, combined, listed
from moorage.release.record import Record
from moorage.release.revision import Revision
from moorage.release.store import Store
from moorage.tasks import all_of


class Releases:
    def __init__(self, install: Install, tenant: Client, last: Report) -> None:
        self.held = install.releases(last.fields.get("releases"))
        self.records: dict[Key, Record] = {}
        self.parts = dict(last.parts)
        self.fields = dict(last.fields)
        self._install, self._tenant = install, tenant

    @property
    def kept(self) -> list[Key]:
        return [key for key, each in self.held.items() if not each.left]

    def store(self, key: Key) -> Store:
        return Store(self._tenant, key.name, key.namespace)

    async def read(self, keys: Iterable[Key], *, if_allowed: bool = False) -> None:
        """An account may have lost its rights where a release used to be, which must not hold up the others."""

        async def read(key: Key) -> None:
            reading = self.store(key).read()
            if record := await (unless_forbidden(reading, None) if if_allowed else reading):
                self.records[key] = record

        await all_of(map(read, keys))

    def latest(self, key: Key) -> int:
        return latest.number if (latest := self.records[key].latest) else 0

    def deployed(self, key: Key) -> Revision | None:
        """The latest revision, if it succeeded."""
        latest = self.records[key].latest if key in self.records else None
        return latest if latest and latest.result == "deployed" else None

    def are_as_last_run(self) -> bool:
        return all(key in self.records and self.latest(key) == self.held[key].revision for key in self.kept)

    def claim(self, wanted: Mapping[Key, tuple[str, ...]]) -> bool:
        """Hold these, each with its needs. Any other has left the source. Says whether one is new."""
        is_new, before = not set(wanted) <= set(self.kept), self.held
        self.held = {
            key: structs.replace(before.get(key) or Held(key.name, key.namespace, "Pending"), needs=needs, left=False)
            for key, needs in wanted.items()
        }
        for key in [key for key in before if key not in wanted]:
            self.held[key] = structs.replace(before[key], state="Warning", message="", left=True)
        return is_new

    def note_revisions(self) -> None:
        for key in self.kept:
            self.held[key] = structs.replace(self.held[key], revision=self.latest(key))

    def left_warnings(self) -> list[str]:
        left = [key for key, each in self.held.items() if each.left]
        commands = first_few([f"moorage delete {key.name} -n {key.namespace}" for key in left])
        return [f"{first_few(list(map(str, left)))} left the source and stayed; to remove: {commands}"] if left else []

    def report(self, condition: Condition, warnings: Iterable[str] = ()) -> Report:
        parts = {key: self.parts[key] for key in self.kept if key in self.parts}
        if own := self._install.own_release:
            objects = parts.get(own, Objects())
        else:  # what is ready is not listed, so it need not be remembered
            objects = combined(parts)
            parts = {key: each if each.unready else replace(each, entries={}) for key, each in parts.items()}
        return Report(condition, objects, tuple(warnings), self.fields | {"releases": listed(self.held, parts)}, parts)
