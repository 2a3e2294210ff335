"""Following a run of the engine while it goes."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from moorage.engine.events import Event, Notice, Planned, Progressed
from moorage.engine.results import Outcome, Result
from moorage.errors import ClusterError
from moorage.manifest.definition import Ref
from moorage.operator.install import Install
from moorage.operator.logs import log
from moorage.operator.status import Objects, objects_of

REPORT_EVERY = 3.0


class Progress:
    """A listener for one run. `latest` is the revision that the decision to run was based on."""

    def __init__(self, install: Install, on_progress: Callable[[], None], *, latest: int | None = None) -> None:
        self._install, self._on_progress, self._latest = install, on_progress, latest
        self._outcomes: dict[Ref, Outcome] = {}

    def __call__(self, event: Event) -> None:
        self._on_progress()
        match event:
            case Planned(plan):
                self._on_plan(plan)
            case Progressed(outcome):
                self._outcomes[outcome.ref] = outcome
            case Notice(message, warning=False):
                log(message, install=self._install.key)

    async def follow(self, run: Coroutine[Any, Any, Result], show: Callable[[Objects], Awaitable[None]]) -> Result:
        """The run's result. While it takes long, `show` is told what it waits for."""
        running, shown = asyncio.create_task(run), objects_of(())
        try:
            while not (await asyncio.wait([running], timeout=REPORT_EVERY))[0]:
                if shown != (shown := objects_of(self._outcomes.values())):
                    try:
                        await show(shown)
                    except ClusterError as error:
                        log(f"cannot report progress: {error}", level="warning", install=self._install.key)
            return running.result()
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    def _on_plan(self, plan: Result) -> None:
        """This comes under the release's lock and before the first write, so raising here undoes nothing."""
        latest, self._latest = self._latest, None
        if latest is not None and (plan.revision or 0) > latest + 1:
            raise ClusterError(f"another run changed release {plan.namespace}/{plan.release} meanwhile")
        self._outcomes = {outcome.ref: outcome for outcome in plan.objects}
        if plan.changed:
            for note in plan.notes:
                log(note, install=self._install.key)
