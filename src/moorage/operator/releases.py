"""An Install's releases on the cluster, as its service account sees them during one reconcile."""

from collections.abc import Collection, Iterable

from moorage.engine.commands.deployers import ReleaseTakenError, next_deployer
from moorage.engine.observe.installs import Installs
from moorage.errors import ClusterError, MoorageError
from moorage.kube.client import Client
from moorage.kube.refusals import classify
from moorage.kube.resources import LEASES
from moorage.manifest.definition import dig
from moorage.operator.context import Context
from moorage.operator.install import Install, Key
from moorage.operator.reasons import Reason
from moorage.operator.status import Condition
from moorage.release.applyset import parent_name
from moorage.release.record import Record
from moorage.release.store import Store
from moorage.tasks import all_of


class Releases:
    def __init__(self, context: Context, install: Install, tenant: Client) -> None:
        self.records: dict[Key, Record] = {}
        self._context, self._install, self._tenant = context, install, tenant
        self._installs = Installs(context.client)

    async def read(self, keys: Iterable[Key], *, if_readable: bool = False) -> None:
        """Reads the records. With `if_readable`, one that is forbidden or damaged holds up no other."""

        async def read(key: Key) -> None:
            try:
                self.records[key] = await Store(self._tenant, key.name, key.namespace).read()
            except ClusterError as error:
                if not if_readable or classify(error).is_transient:
                    raise

        await all_of(map(read, keys))

    async def refusals(self, wanted: Collection[Key], project: str) -> dict[Key, Condition]:
        """Returns why the Install cannot run some of these releases: the record is unreadable, or another's."""
        install, refused = self._install, dict[Key, Condition]()

        async def check(key: Key) -> None:
            try:
                await self.read({key} - self.records.keys())
                await next_deployer(self._installs, *key, self.records[key], deployer, adopt=install.spec.adopt)
            except MoorageError as error:
                reason = Reason.RELEASE_TAKEN if isinstance(error, ReleaseTakenError) else Reason.INSTALL_FAILED
                refused[key] = Condition("Rejected", reason, str(error))

        deployer = install.deployer(project)
        await all_of(map(check, wanted))
        # Nothing is awaited from here until the run has marked its own, so two new Installs cannot both pass.
        for key in wanted:
            if other := self._context.running.get((install.key.namespace, key)):
                message = f"release {key} belongs to Install {other}; use another name"
                refused.setdefault(key, Condition("Rejected", Reason.RELEASE_TAKEN, message))
        return {key: refused[key] for key in wanted if key in refused}

    def latest(self, key: Key) -> int:
        return latest.number if (latest := self.records[key].latest) else 0

    def digest(self, key: Key) -> str:
        return latest.digest if (latest := self.records[key].latest) else ""

    def deployed(self, key: Key) -> int:
        """The latest revision's number if that revision succeeded, and otherwise 0."""
        latest = self.records[key].latest if key in self.records else None
        return latest.number if latest and latest.result == "deployed" else 0

    async def is_ours(self, key: Key) -> bool:
        deployer = await self._installs.deployer_of(*key, self.records[key])
        return bool(deployer and deployer.install == str(self._install.key))

    async def is_gone(self, key: Key) -> bool:
        """Whether someone has deleted the release, or taken it."""
        if record := self.records.get(key):
            return not record.latest or not await self.is_ours(key)
        return await self._context.is_namespace_gone(key.namespace)

    async def break_stale_lock(self, key: Key) -> None:
        """Removes the last leader's lock on the release. That leader has stopped, or this one would not lead."""
        if not (latest := self.records[key].latest) or latest.result != "pending":
            return
        place = key.namespace, parent_name(key.name)
        lease = await self._tenant.get(LEASES, *place)
        holder, stopped = (
            name.rpartition("-")[0]  # a holder is its process and a random suffix
            for name in (dig(lease, "spec", "holderIdentity") or "", self._context.predecessor)
        )
        if lease and stopped and holder == stopped:
            await self._tenant.delete(LEASES, *place, resource_version=lease["metadata"]["resourceVersion"])
