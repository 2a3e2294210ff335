"""Where every object of a run stands, told to the listener as it changes."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from moorage.engine.events import Progressed
from moorage.engine.results import Outcome
from moorage.engine.session import Session
from moorage.errors import ClusterError
from moorage.health.state import State
from moorage.manifest.definition import Ref


class Board:
    def __init__(self, session: Session, outcomes: Iterable[Outcome] = ()) -> None:
        self.outcomes = {outcome.ref: outcome for outcome in outcomes}
        self._session = session

    def note(self, ref: Ref, **fields: Any) -> None:
        """Change fields without an event."""
        self.outcomes[ref] = replace(self.outcomes[ref], **fields)

    def report(self, ref: Ref, state: State, reason: str = "", details: tuple[str, ...] = (), **fields: Any) -> None:
        scrub, before = self._session.scrub, self.outcomes[ref]
        reason, details = scrub(reason, ref), tuple(map(scrub, details))
        if fields or (state, reason, details) != (before.state, before.reason, before.details):
            self.note(ref, state=state, reason=reason, details=details, **{"settled": False, **fields})
            self._session.emit(Progressed(self.outcomes[ref]))

    def retrying(self, ref: Ref, error: ClusterError) -> None:
        self.report(ref, self.outcomes[ref].state, f"trying again: {error}")

    def finish(self, ref: Ref, state: State, reason: str = "", details: tuple[str, ...] = (), **fields: Any) -> None:
        self.report(
            ref, state, reason, details, **{"settled": state.settled, "finished": self._session.now(), **fields}
        )
