"""Lets a busy child's output pile up for a moment, so that the worker reads it in bulk.

Waking for each message would only take the processor from the child.
"""

import time

from squall.stream.timing import NEVER
from squall.worker.child.driver import ChildDriver
from squall.worker.loop import Loop

_LONGEST_SECS, _SHORTEST_SECS = 0.002, 0.0002
_LONGEST_SERVING_SECS = 0.005  # a full turn stalls the children that wait for us
_FULL_PIPE_SECS = 0.0005  # a child gets through a pipeful of large tuples in a few times this
_PER_BACKLOG_SEC = 0.25


def coalesce(drivers: list[ChildDriver], loop: Loop) -> float:
    """Leave busy children alone for a moment, and serve only those that wait for us.

    Returns when the next full turn is due because of that.
    """
    seconds = max([driver.session.backlog_secs for driver in drivers] or [0.0]) * _PER_BACKLOG_SEC
    if seconds < _SHORTEST_SECS:
        return NEVER
    if any(driver.has_full_pipe for driver in drivers):
        seconds = min(seconds, _FULL_PIPE_SECS)
    waiting = {driver.child.stdout: driver for driver in drivers if driver.session.needs_turns}
    if not waiting:
        time.sleep(min(seconds, _LONGEST_SECS))
        return NEVER
    now = time.monotonic()
    end = now + min(seconds, _LONGEST_SERVING_SECS)
    for driver in waiting.values():
        driver.begin_coalescing()
    poll = loop.poll_for(waiting)
    while now < end and (ready := loop.waiter.wait(poll, end - now)):
        now = time.monotonic()
        for descriptor, _ in ready:
            if not waiting[descriptor].serve_between_turns(now):
                poll.unregister(descriptor)
    for driver in waiting.values():
        driver.end_coalescing(now)
    return now
