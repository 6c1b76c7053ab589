"""While some child has plenty to do, waking for each message only takes the processor from it."""

import time

from squall.multilang.dialogue import NEVER
from squall.worker.loop import Loop
from squall.worker.run import Run

_LONGEST_SECS, _SHORTEST_SECS = 0.002, 0.0002
_PER_BACKLOG_SEC = 0.25


def gather(runs: list[Run], loop: Loop) -> float:
    """Leave busy children alone for a moment, and serve only those that wait for us.

    Returns when the next full turn is due because of that.
    """
    longest = max([run.session.backlog_secs for run in runs] or [0.0])
    seconds = min(_LONGEST_SECS, longest * _PER_BACKLOG_SEC)
    if seconds < _SHORTEST_SECS:
        return NEVER
    waiting = {run.child.stdout: run for run in runs if run.needs_turns}
    if not waiting:
        time.sleep(seconds)
        return NEVER
    now = time.monotonic()
    end = now + seconds
    for run in waiting.values():
        run.session.task.is_gathering = True
    poll = loop.poll_for(waiting)
    while now < end and (ready := poll.poll((end - now) * 1000)):
        now = time.monotonic()
        for descriptor, _ in ready:
            if not waiting[descriptor].converse(now):
                poll.unregister(descriptor)
    for run in waiting.values():
        run.session.task.is_gathering = False
        run.session.task.flush()
    return now
