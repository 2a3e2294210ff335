"""Threads are added for the items that wait."""

from threading import Barrier, Event, get_ident

import pytest

from moorage.sources.threads import map_in_threads


def test_results_keep_their_order():
    assert map_in_threads(str, range(500), 4, print) == list(map(str, range(500)))
    assert map_in_threads(str, [], 4, print) == []


def test_items_that_wait_run_together_among_quick_ones_up_to_the_limit():
    together = Barrier(3, timeout=60)

    def work(item):
        if item % 20 == 0:
            together.wait()
        return get_ident()

    assert len(set(map_in_threads(work, range(120), 3, together.abort))) == 3


def test_an_error_stops_what_has_begun_and_starts_no_more():
    stopped, begun = Event(), []

    def work(item):
        begun.append(item)
        if item == 1:
            raise KeyError(item)
        assert stopped.wait(60)

    with pytest.raises(KeyError):
        map_in_threads(work, range(10), 2, stopped.set)
    assert (begun, stopped.is_set()) == ([0, 1], True)
