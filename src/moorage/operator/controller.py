"""The watch on the shard's Installs, and a worker for each while this process leads."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing
from functools import partial

from moorage.engine.observe.installs import INSTALLS
from moorage.errors import MoorageError
from moorage.health.codec import STATES
from moorage.kube.watch import Changed, Listed
from moorage.operator import metrics
from moorage.operator.context import Context
from moorage.operator.install import Install, Key
from moorage.operator.logs import log
from moorage.operator.worker import Worker

RETRY_AFTER = 2.0


class Controller:
    def __init__(self, context: Context) -> None:
        self.has_listed = False
        self.trouble = ""  # why the watch is dead
        self._context = context
        self._known: dict[Key, Install] = {}
        self._workers: dict[Key, Worker] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_leading = False
        for state in STATES:
            metrics.INSTALLS.labels(state).set_function(partial(self._count, state))
        metrics.describe_installs(self._described)

    async def watch(self) -> None:
        """Watches the Installs. A standby does so too, so that its probes say whether it could take over."""
        while True:
            try:
                changes = self._context.client.watch(INSTALLS, labels=self._context.settings.selector)
                async with aclosing(changes):
                    async for change in changes:
                        self._on_watch_event(change)
            except MoorageError as error:
                if self.trouble != (trouble := f"cannot watch Installs: {error}"):
                    self.trouble = trouble
                    log(trouble, level="error")
            await asyncio.sleep(RETRY_AFTER)

    async def lead(self) -> None:
        """Reconciles until it is cancelled, and returns only once every run has ended."""
        self._is_leading = True
        try:
            with metrics.LEADER.track_inprogress():
                for install in self._known.values():
                    self._on_change(install)
                await asyncio.Future()
        finally:
            self._is_leading = False
            for key in list(self._workers):
                self._on_gone(key)
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def find(self, key: Key) -> Install | None:
        """Returns an Install of this shard as it was last watched."""
        return self._known.get(key)

    def _on_watch_event(self, change: Listed | Changed) -> None:
        if isinstance(change, Listed):
            self.has_listed, self.trouble = True, ""
            listed = {install.key: install for install in map(Install, change.items)}
            for key in self._known.keys() - listed.keys():
                self._on_gone(key)
            for install in listed.values():
                self._on_change(install)
        elif change.deleted:
            self._on_gone(Install(change.object).key)
        else:
            self._on_change(Install(change.object))

    def _on_change(self, install: Install) -> None:
        key = install.key
        self._known[key] = install
        if not self._is_leading:
            return
        if key in self._workers:
            self._workers[key].on_change(install)
        else:
            self._workers[key] = worker = Worker(self._context, install)
            self._tasks.add(worker.task)
            worker.task.add_done_callback(self._tasks.discard)
        if install.is_ready:
            for worker in self._workers.values():
                worker.on_other_ready(key)

    def _on_gone(self, key: Key) -> None:
        """Stops serving an Install that was deleted, or has moved to another shard."""
        self._known.pop(key, None)
        if worker := self._workers.pop(key, None):
            worker.task.cancel()

    def _count(self, state: str) -> int:
        reports = (worker.state.report for worker in self._workers.values())
        return sum((report.overall.state if report else "Pending") == state for report in reports)

    def _described(self) -> Iterator[metrics.Described]:
        for key, worker in self._workers.items():
            if report := worker.state.report:
                state, reason, _ = report.overall
                yield metrics.Described(*key, state, reason, worker.state.status.commit, worker.state.schedule.failures)
