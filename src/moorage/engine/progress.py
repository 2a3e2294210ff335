"""Where every object of a run stands, told to the listener as it changes."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from moorage.engine.context import Context
from moorage.engine.events import Progressed
from moorage.engine.results import Outcome
from moorage.errors import ClusterError
from moorage.graph.model import Edge, Wait
from moorage.health.state import State
from moorage.manifest.definition import Ref


class Progress:
    def __init__(self, context: Context, redacted: Iterable[Outcome]) -> None:
        self._context = context
        self._outcomes = {outcome.ref: outcome for outcome in redacted}
        self._last_finished: Ref | None = None
        self._phase_follows: Ref | None = None

    @property
    def outcomes(self) -> Mapping[Ref, Outcome]:
        return self._outcomes

    def add(self, outcome: Outcome) -> None:
        if outcome.ref in self._outcomes:
            self.next_turn(outcome.ref)
            outcome = replace(outcome, earlier_runs=self._outcomes[outcome.ref].earlier_runs)
        self._outcomes[outcome.ref] = self._context.redactor.outcome(outcome)

    def next_turn(self, ref: Ref) -> None:
        """Keep the times of an object that has run already, since its next turn would overwrite them."""
        if (known := self._outcomes[ref]).started is not None:
            runs = (*known.earlier_runs, replace(known, earlier_runs=()))
            self.stamp(ref, earlier_runs=runs, started=None, written=None, finished=None, released_by=None)

    def next_phase(self) -> None:
        self._phase_follows = self._last_finished

    def start(self, ref: Ref, released_by: Edge | None) -> None:
        """Note that the object has started. Without a prerequisite in its phase, it waited for the previous phase."""
        if not released_by and self._phase_follows not in (None, ref):
            assert self._phase_follows
            released_by = Edge(self._phase_follows, ref, Wait.READY, "starts after the previous phase has ended")
        self.next_turn(ref)
        self.stamp(ref, started=self._context.clock.now(), finished=None, released_by=released_by)

    def stamp(self, ref: Ref, **fields: Any) -> None:
        """Change fields that hold no text, without an event."""
        self._outcomes[ref] = replace(self._outcomes[ref], **fields)

    def report(self, ref: Ref, state: State, reason: str = "", details: tuple[str, ...] = (), **fields: Any) -> None:
        text, before = self._context.redactor.text, self._outcomes[ref]
        reason, details = text(reason, ref), tuple(map(text, details))
        if fields or (state, reason, details) != (before.state, before.reason, before.details):
            self.stamp(ref, state=state, reason=reason, details=details, **{"settled": False, **fields})
            self._context.events.emit(Progressed(self._outcomes[ref]))

    def end_waits(self) -> None:
        """Stop the clock of every object that is still waited for."""
        for ref, outcome in list(self._outcomes.items()):
            if outcome.started is not None and outcome.finished is None:
                self.stamp(ref, finished=self._context.clock.now())

    def retrying(self, ref: Ref, error: ClusterError) -> None:
        self.report(ref, self._outcomes[ref].state, f"trying again: {error}")

    def finish(self, ref: Ref, state: State, reason: str = "", details: tuple[str, ...] = (), **fields: Any) -> None:
        if self._outcomes[ref].started is not None:
            self._last_finished = ref
        fields = {"settled": state.settled, "finished": self._context.clock.now(), **fields}
        self.report(ref, state, reason, details, **fields)
