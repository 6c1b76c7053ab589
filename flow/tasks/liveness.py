"""Tells the worker that a task is alive while a slow function goes through many records.

The worker kills a task that is silent for too long. That limit is meant for one call, but a task
makes many before it has a result. Counting them would slow every quick function, so a thread looks
at the task's stack instead, and reports whenever it finds another call there than the last time.
`async` calls are not on that stack, so they are counted.
"""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType

from squall.flow import calls

_LOOKS = 30  # within the worker's limit


def watch(report: Callable[[], None], limit_secs: float) -> None:
    """Watch the calling thread, until the process ends."""
    thread = threading.get_ident()

    def keep_looking() -> None:
        last = None
        while True:
            time.sleep(limit_secs / _LOOKS)
            call = _call_of_step(sys._current_frames()[thread])
            if call and (call, calls.awaited) != last:
                report()
            last = call, calls.awaited

    threading.Thread(target=keep_looking, name="liveness", daemon=True).start()


def _call_of_step(innermost: FrameType) -> FrameType | None:
    """The outermost call that a step has made to code other than Squall's."""
    is_in_step = False
    for frame, _ in reversed(list(traceback.walk_stack(innermost))):
        module = str(frame.f_globals.get("__name__"))
        if is_in_step and not module.startswith("squall."):
            return frame
        is_in_step |= module.startswith("squall.flow.")
    return None
