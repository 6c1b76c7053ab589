"""While some child has plenty to do, waking for each message only takes the processor from it."""

import time

from squall.stream.timing import NEVER
from squall.worker.child.run import Run
from squall.worker.loop import Loop

_LONGEST_SECS, _SHORTEST_SECS = 0.002, 0.0002
_LONGEST_CONVERSATION_SECS = 0.005  # a full turn stalls the children that wait for us
_FULL_PIPE_SECS = 0.0005  # a child gets through a pipeful of large tuples in a few times this
_PER_BACKLOG_SEC = 0.25


def gather(runs: list[Run], loop: Loop) -> float:
    """Leave busy children alone for a moment, and serve only those that wait for us.

    Returns when the next full turn is due because of that.
    """
    seconds = max([run.session.backlog_secs for run in runs] or [0.0]) * _PER_BACKLOG_SEC
    if seconds < _SHORTEST_SECS:
        return NEVER
    if any(run.has_full_pipe for run in runs):
        seconds = min(seconds, _FULL_PIPE_SECS)
    waiting = {run.child.stdout: run for run in runs if run.needs_turns}
    if not waiting:
        time.sleep(min(seconds, _LONGEST_SECS))
        return NEVER
    now = time.monotonic()
    end = now + min(seconds, _LONGEST_CONVERSATION_SECS)
    for run in waiting.values():
        run.set_gathering(True, now)
    poll = loop.poll_for(waiting)
    while now < end and (ready := loop.waiter.wait(poll, end - now)):
        now = time.monotonic()
        for descriptor, _ in ready:
            if not waiting[descriptor].converse(now):
                poll.unregister(descriptor)
    for run in waiting.values():
        run.set_gathering(False, now)
    return now
