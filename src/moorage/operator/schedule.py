"""When one Install is next reconciled. Watches and reconciles set the times, and its worker reads them."""

import asyncio
import math
import random
import time
from enum import StrEnum

from moorage.operator.config import FIRST_RETRY, LONGEST_RETRY, backoff

FIRST_REPAIR, LONGEST_REPAIR = 0.05, 30.0  # the pause grows while something keeps undoing the repairs
QUIET = 10.0  # seconds without a repair, after which that pause starts afresh
CHECK_PAUSE = 2.0  # a busy object's status may change many times a second
OLDEST_SHARED = 30.0  # a periodic sync may use another Install's fetch of up to this age


class Job(StrEnum):
    REPAIR = "repair"  # a member has drifted
    SYNC = "sync"  # the source is to be read
    CHECK = "check"  # readiness may have changed, or the status was damaged


class Schedule:
    """The times at which one Install's jobs are due, on the monotonic clock."""

    def __init__(self) -> None:
        self.wake = asyncio.Event()  # set whenever a job may have become due
        self.running: asyncio.Task[None] | None = None
        self.sync_at = 0.0
        self.sync_asked = asyncio.Event()  # a sync that is under way then looks at the source again
        self.synced: tuple[str, int] | None = None  # the Install's spec_version when the last sync began
        self.failures = 0  # the number of syncs in a row that have failed
        self.needs_check = False
        self.missed_source = False  # the source may have changed, but that is no reason to interrupt a run
        self._asked_at = time.monotonic()  # a fetch from before the last request for a sync will not do
        self._ended_at = self._repaired_at = 0.0
        self._repairs = 0
        self._source_seen = 0  # the source ConfigMap's resourceVersion, as last watched
        self._source_read: int | None = None  # its resourceVersion, as the last sync read it

    def next_job(self, *, has_drift: bool) -> tuple[Job, float]:
        """The most pressing job, and the seconds until it is due."""
        now, after_pause = time.monotonic(), self._ended_at + CHECK_PAUSE
        times = {
            Job.REPAIR: self._repaired_at + self._repair_pause() if has_drift else math.inf,
            Job.SYNC: min(self.sync_at, after_pause) if self.missed_source else self.sync_at,
            Job.CHECK: after_pause if self.needs_check else math.inf,
        }
        job = min(times, key=lambda each: max(times[each], now))
        return job, times[job] - now

    def ask_for_sync(self) -> None:
        self.sync_at, self._asked_at = 0, time.monotonic()
        self.sync_asked.set()
        self.wake.set()

    def start_over(self) -> None:
        """Interrupts the run for a new sync, since it may wait ten minutes for a pod that a change has just mended."""
        self.failures, self.synced, self._source_read = 0, None, None
        self.ask_for_sync()
        self.interrupt()

    def interrupt(self) -> None:
        if self.running and not self.running.cancelling():
            self.running.cancel()

    def begin_sync(self, spec_version: tuple[str, int], *, is_requested: bool) -> None:
        """Forgets every call for a sync so far, as this one will answer them."""
        self.synced, self.sync_at, self.missed_source = spec_version, math.inf, False
        self._source_seen, self._source_read = 0, None
        self.sync_asked.clear()
        if is_requested:
            self._asked_at = time.monotonic()

    def oldest_fetch(self, interval: float) -> float:
        """The earliest start of a fetch that a sync may use."""
        return max(self._asked_at, time.monotonic() - min(interval / 2, OLDEST_SHARED))

    def note_source_seen(self, version: int) -> None:
        self._source_seen = version
        if self._source_read is not None and version > self._source_read:
            self.start_over()

    def note_source_read(self, version: int) -> None:
        self._source_read = max(version, self._source_read or 0)
        self.note_source_seen(self._source_seen)

    def sync_after(self, interval: float) -> None:
        self.failures, self.sync_at = 0, min(self.sync_at, time.monotonic() + interval * random.uniform(1, 1.1))

    def retry(self, within: float = LONGEST_RETRY) -> None:
        pause = backoff(self.failures, FIRST_RETRY, min(within, LONGEST_RETRY))
        self.failures, self.sync_at = self.failures + 1, min(self.sync_at, time.monotonic() + pause)

    def note_end(self, job: Job) -> None:
        self._ended_at = time.monotonic()
        if job is Job.REPAIR:
            is_fight = self._ended_at - self._repaired_at < QUIET + self._repair_pause()
            self._repairs, self._repaired_at = self._repairs + 1 if is_fight else 0, self._ended_at

    def _repair_pause(self) -> float:
        return backoff(self._repairs, FIRST_REPAIR, LONGEST_REPAIR)
