"""Tells the worker that a task is alive while a slow function goes through many records or keys.

The worker kills a task that is silent for too long. That limit is meant for one call, but a flow's
step or a bolt's timers may make many with nothing to send. Counting them would slow every quick
function, so a thread looks at the task's stack, and reports whenever it finds a new call there.
"""

import sys
import threading
import time
import traceback
from functools import cache
from types import FrameType

from squall.cluster.settings.keys import TopologySettings, parse
from squall.runtime.context import TaskContext

_LOOKS = 30  # within the worker's limit
_CALLERS = "squall.flow.", "squall.state."
_has_awaited = threading.Event()


def note_awaited() -> None:
    """An `async` call has ended. Such calls are not on the task's stack."""
    if not _has_awaited.is_set():
        _has_awaited.set()


def watch(context: TaskContext) -> None:
    """Watch the calling thread, if the task has a process of its own. Only one call counts."""
    if context.worker_folder:
        _start(context, threading.get_ident())


@cache
def _start(context: TaskContext, thread: int) -> None:
    limit = parse(TopologySettings, context.conf).silence_allowed(started=True)

    def keep_looking() -> None:
        last = None
        while True:
            time.sleep(limit / _LOOKS)
            call = _users_call(sys._current_frames()[thread])
            if call and (call is not last or _has_awaited.is_set()):
                _has_awaited.clear()
                context.report_alive()
            last = call

    threading.Thread(target=keep_looking, name="liveness", daemon=True).start()


def _users_call(innermost: FrameType) -> FrameType | None:
    """The outermost call that one of `_CALLERS` has made to code other than Squall's."""
    has_caller = False
    for frame, _ in reversed(list(traceback.walk_stack(innermost))):
        module = str(frame.f_globals.get("__name__"))
        if has_caller and not module.startswith("squall."):
            return frame
        has_caller |= module.startswith(_CALLERS)
    return None
