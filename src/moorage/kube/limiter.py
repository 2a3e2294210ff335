"""How many requests are in flight, and whose turn is next."""

import asyncio
import heapq
import itertools
import sys

URGENT = sys.maxsize  # a priority that waits for no slot, for the few requests that must not queue, such as a lock's
EARLY = 1  # for a small read that others wait on, so that it does not queue behind the lists of a whole release
_START = 16  # each slot needs a connection, whose TLS handshake costs ten requests' work: short runs do best with few
_RECOVERY = 0.2  # slots regained with each answer: from half the limit back to all of it in four round trips

Ticket = tuple[int, int]


class Limiter:
    """A semaphore with priorities, whose size grows with each answer and halves when the server pushes back."""

    def __init__(self, ceiling: int) -> None:
        self.limit = float(min(ceiling, _START))
        self._ceiling = ceiling
        self._busy = 0
        self._cuts = 0
        self._arrivals = itertools.count()
        self._waiting: list[tuple[Ticket, asyncio.Future[None]]] = []

    def ticket(self, priority: int) -> Ticket:
        """A place in the queue. A retry uses it again, so it does not go to the back."""
        return -priority, next(self._arrivals)

    async def acquire(self, ticket: Ticket) -> int:
        """Wait for a slot. Returns how often the limit has been halved so far, for `back_off`."""
        if self._busy + 1 <= self.limit or ticket[0] == -URGENT:
            self._busy += 1
            return self._cuts
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (ticket, turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # the slot was handed over just before the cancellation
                self.release()
            raise
        return self._cuts

    def release(self) -> None:
        self._busy -= 1
        self._admit()

    def back_off(self, cuts: int) -> None:
        """Halve the limit, once for all the requests that were sent under the old one."""
        if cuts == self._cuts:
            self._cuts += 1
            self.limit = max(self.limit / 2, 1)

    def recover(self) -> None:
        self.limit = min(self.limit + _RECOVERY, self._ceiling)
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._busy + 1 <= self.limit:
            _, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                self._busy += 1
                turn.set_result(None)
