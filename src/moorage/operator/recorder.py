"""The operator's own writes: an Install's status, its Events and its finalizer."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from moorage.engine.observe.installs import INSTALLS
from moorage.errors import ClusterError, InputError
from moorage.health.codec import cut
from moorage.kube.client import Client
from moorage.kube.errors import ApiError
from moorage.kube.resources import EVENTS
from moorage.manifest.definition import Json, dig
from moorage.operator.config import Settings
from moorage.operator.install import FINALIZER, MANAGER, Install
from moorage.operator.logs import log
from moorage.operator.status import Condition, Report, with_condition, with_conditions, with_entry
from moorage.version import __version__


class Recorder:
    """Writes to Installs, each time conditionally on a fresh read, so that no other controller's write is undone."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._reporter = f"{settings.name}/{__version__}"

    async def write_status(self, install: Install, report: Report) -> tuple[Install | None, bool]:
        """Writes the report if the status differs. Returns the Install, and whether its state changed."""
        key, generation = self._settings.namespace, install.generation
        written, is_change = None, False

        async def write(current: Install) -> None:
            nonlocal written, is_change
            if self._settings.observe and str(dig(current.status_json, "statuses", key, "reportedBy")).startswith(
                MANAGER
            ):
                raise InputError(f"the entry {key} is an acting operator's; give the observer another namespace")
            status = with_entry(current.status_json, report, key=key, reporter=self._reporter, generation=generation)
            if not self._settings.observe:
                status = with_conditions(status, report, generation=generation, now=_now())
            written = await self._write(current, status)
            before, after = (dig(each, "statuses", key) for each in (current.status_json, status))
            is_change = dig(before, "state") != after["state"]
            is_progress = dig(before, "state") == after["state"] == "Pending" and report.objects.unready
            if any(dig(before, field) != after.get(field) for field in ("state", "reason")) and not is_progress:
                await self.record_event(install, report.overall)

        await self._on_current(install, write)
        return written, is_change

    async def set_condition(self, install: Install, name: str, condition: Condition | None) -> None:
        """Sets a condition that has no bearing on Ready. None removes it."""

        def status_of(current: Install) -> Json:
            return with_condition(current.status_json, name, condition, generation=current.generation, now=_now())

        async def write(current: Install) -> None:
            written = await self._write(current, status_of(current))
            was_false, is_false = (each.condition(name).status == "False" for each in (current, written))
            if condition and was_false != is_false:
                await self.record_event(install, condition)

        if status_of(install) != install.status_json:
            await self._on_current(install, write)

    async def _write(self, current: Install, status: Json) -> Install:
        if status == current.status_json:
            return current
        body = current.body | {"status": status}
        return Install(await self._client.update(INSTALLS, body, manager=MANAGER, subresource="status"))

    async def record_event(self, install: Install, condition: Condition) -> None:
        """Logs the condition and, unless observing, records it as an Event."""
        is_bad = condition.state in ("Rejected", "Warning")
        log(condition.message, level="warning" if is_bad else "info", install=install.key, reason=condition.reason)
        if self._settings.observe:
            return
        subject = {field: install.metadata[field] for field in ("namespace", "name", "uid")}
        event = {
            "metadata": {"namespace": install.key.namespace, "generateName": f"{install.key.name}-"},
            "involvedObject": {"apiVersion": INSTALLS.api_version, "kind": INSTALLS.kind, **subject},
            "type": "Warning" if is_bad else "Normal",
            "reason": condition.reason,
            "message": cut(condition.message),
            "source": {"component": self._settings.name},
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), _now()),
        }
        try:
            await self._client.create(EVENTS, EVENTS.identify(event), manager=MANAGER)
        except ClusterError as error:  # a namespace that is being deleted accepts no Event
            log(f"cannot record an Event: {error}", level="warning", install=install.key)

    async def set_finalizer(self, install: Install, *, present: bool) -> bool:
        """Adds or removes the finalizer, and says whether the Install still exists."""

        async def write(current: Install) -> None:
            if (FINALIZER in current.finalizers) != present:
                others = [name for name in current.finalizers if name != FINALIZER]
                finalizers = [*others, FINALIZER] if present else others
                metadata = {"resourceVersion": current.metadata["resourceVersion"], "finalizers": finalizers}
                await self._client.patch(INSTALLS, *install.key, {"metadata": metadata}, manager=MANAGER)

        return await self._on_current(install, write)

    async def current(self, install: Install) -> Install | None:
        found = await Install.read(self._client, install.key)
        return found if found and found.uid == install.uid else None

    async def _on_current(self, install: Install, write: Callable[[Install], Awaitable[None]]) -> bool:
        while current := await self.current(install):
            try:
                await write(current)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            else:
                return True
        return False


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
