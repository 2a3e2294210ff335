"""Work on many releases, of which some wait for a program or a download, and the others only compute."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

QUICK_SECONDS = 0.01  # less than any program or download takes


def map_in_threads(work: Callable[[T], R], items: Sequence[T], at_most: int, stop: Callable[[], None]) -> list[R]:
    """Returns each item's result, in order. After an error or an interrupt, `stop` is to end the work that has begun.

    Threads that only compute take the interpreter's lock from each other, which can cost a third of their time. So
    a thread is added only while the others are held up, and it ends when it finds another at quick items.
    """
    waiting, results = deque(enumerate(items)), dict[int, R]()
    last_quick: tuple[object, float] = None, -QUICK_SECONDS

    def take_items() -> None:
        nonlocal last_quick
        thread = object()
        while found := _first_of(waiting):
            began = time.monotonic()
            results[found[0]] = work(found[1])
            if (ended := time.monotonic()) - began < QUICK_SECONDS:
                if last_quick[0] is not thread and ended - last_quick[1] < QUICK_SECONDS:
                    return
                last_quick = thread, ended

    with ThreadPoolExecutor(at_most) as threads:
        try:
            running = {threads.submit(take_items)}
            while running:
                left = len(waiting)
                done, running = wait(running, QUICK_SECONDS if waiting else None, FIRST_COMPLETED)
                for each in done:
                    each.result()
                if waiting and (not running or (len(waiting) == left and len(running) < at_most)):
                    running.add(threads.submit(take_items))
        except BaseException:
            waiting.clear()
            stop()
            raise
    return [results[index] for index in range(len(items))]


def _first_of(waiting: deque[T]) -> T | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None
