"""Follows a run of the engine while it goes."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, TypeVar

from moorage.engine.events import Event, Notice, Planned, Progressed
from moorage.engine.results import Action, Outcome, Result
from moorage.errors import ClusterError
from moorage.manifest import kinds
from moorage.manifest.definition import Ref
from moorage.messages import as_message
from moorage.operator.install import Install, Key
from moorage.operator.logs import log
from moorage.operator.reasons import Reason
from moorage.operator.recorder import Recorder
from moorage.operator.status import Condition, Objects, objects_of
from moorage.tasks import until_set

REPORT_EVERY = 3.0

T = TypeVar("T")


class Progress:
    """A listener for one run. `latest` holds the revisions that the decision to run was based on."""

    def __init__(
        self, install: Install, on_progress: Callable[[], None], latest: Mapping[Key, int] | None = None
    ) -> None:
        self.digests: dict[Key, str] = {}  # the digest of the definitions that each release is being brought to
        self.is_revising = False  # some release gets a new revision
        self._install, self._on_progress, self._latest = install, on_progress, latest or {}
        self._outcomes: dict[Key, dict[Ref, Outcome]] = {}
        self._keys: dict[str, Key] = {}  # by the name that events give
        self._volumes: dict[Ref, bool] = {}  # the deleted volumes, and whether each has its Event yet
        self._wake = asyncio.Event()

    def __call__(self, event: Event) -> None:
        self._on_progress()
        match event:
            case Planned(plan):
                self._on_plan(plan)
            case Progressed(outcome, release) if release in self._keys:
                self._outcomes[self._keys[release]][outcome.ref] = outcome
                has_claims = any(as_message(note).code == "deletes-data" for note in outcome.notes)
                is_volume = has_claims or outcome.ref.group_kind in kinds.VOLUMES
                if is_volume and outcome.written is not None and outcome.action in (Action.DELETE, Action.REPLACE):
                    self._volumes.setdefault(outcome.ref, False)
            case Notice(message, warning=False):
                log(message, install=self._install.key)

    async def follow(
        self, run: Coroutine[Any, Any, T], recorder: Recorder, show: Callable[[Mapping[Key, Objects]], Awaitable[None]]
    ) -> T:
        """Awaits the run. `show` is called when a revision begins and, in a long run, with what it waits for."""
        running, shown = asyncio.create_task(run), dict[Key, Objects]()
        running.add_done_callback(lambda _: self._wake.set())
        try:
            while True:
                await until_set(self._wake, REPORT_EVERY)
                if running.done():
                    return running.result()
                is_beginning = self._wake.is_set()
                self._wake.clear()
                await self._record_deleted_volumes(recorder)
                now = {} if is_beginning else {key: objects_of(each.values()) for key, each in self._outcomes.items()}
                if shown != (shown := now) or is_beginning:
                    try:
                        await show(shown)
                    except ClusterError as error:
                        log(f"cannot report progress: {error}", level="warning", install=self._install.key)
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
            await self._record_deleted_volumes(recorder)

    async def _record_deleted_volumes(self, recorder: Recorder) -> None:
        for ref in [ref for ref, is_recorded in self._volumes.items() if not is_recorded]:
            self._volumes[ref] = True
            what = f"{ref}, with its" if ref.group_kind in kinds.VOLUMES else f"{ref} and its claims, with their"
            await recorder.record_event(
                self._install, Condition("Warning", Reason.VOLUME_DELETED, f"deleted {what} data")
            )

    def _on_plan(self, plan: Result) -> None:
        """Notes a plan, which arrives under the lock and before the first write, so raising here undoes nothing."""
        key = Key.of(plan)
        if key not in self.digests and key in self._latest:  # a second plan is a rollback's
            if (plan.revision or 0) > self._latest[key] + 1:
                raise ClusterError(f"another run changed release {key} meanwhile")
            if (plan.revision or 0) > self._latest[key] and not self.is_revising:
                self.is_revising = True
                self._wake.set()
        self.digests.setdefault(key, plan.digest)
        self._keys |= dict.fromkeys(("", plan.release), key)
        self._outcomes[key] = {outcome.ref: outcome for outcome in plan.objects}
        if plan.changed:
            for note in plan.notes:
                log(note, install=self._install.key)
