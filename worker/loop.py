"""Waiting on descriptors and signals.

This is not asyncio because a worker must be able to let input pile up between turns, and because
asyncio's import alone would be a good part of a worker's start time and memory.
"""

import os
import select
import signal
from collections import deque
from collections.abc import Callable, Iterable

from squall.cluster.platform import new_poller
from squall.worker.waiter import Waiter

READ, WRITE = select.POLLIN, select.POLLOUT  # epoll's have the same values
Handler = Callable[[float], None]
_LONGEST_WAIT_SECS = 60.0


class Loop:
    def __init__(self) -> None:
        self._poller, self._units_per_sec = new_poller()
        self.waiter = Waiter()
        self._handlers: dict[int, Handler] = {}
        self._signal_handlers: dict[int, Handler] = {}
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self.watch(self._signals, self._on_signals)
        self._calls: deque[Handler] = deque()
        self._called, self._caller = os.pipe()  # a byte for each call
        self.watch(self._called, self._on_calls)

    def call_from_thread(self, handler: Handler) -> None:
        self._calls.append(handler)
        os.write(self._caller, b"!")

    def _on_calls(self, now: float) -> None:
        for _ in os.read(self._called, 4096):
            self._calls.popleft()(now)

    def watch(self, descriptor: int, handler: Handler | None, event: int = READ) -> None:
        """Call `handler` with the time whenever the descriptor is ready; None stops that."""
        if handler is None:
            if self._handlers.pop(descriptor, None):
                self._poller.unregister(descriptor)
        elif descriptor not in self._handlers:
            self._poller.register(descriptor, event)
            self._handlers[descriptor] = handler

    def on_signal(self, number: signal.Signals, handler: Handler) -> None:
        self._signal_handlers[number] = handler
        signal.signal(number, lambda *_: None)

    def wait(self, seconds: float) -> list[int]:
        timeout = min(max(0.0, seconds), _LONGEST_WAIT_SECS)
        return [descriptor for descriptor, _ in self._poller.poll(timeout * self._units_per_sec)]

    def poll_for(self, descriptors: Iterable[int]) -> "select.poll":
        """For input on just these, as far as they are being watched."""
        poll = select.poll()
        for descriptor in descriptors:
            if descriptor in self._handlers:
                poll.register(descriptor, select.POLLIN)
        return poll

    def dispatch(self, ready: list[int], now: float) -> None:
        for descriptor in ready:
            if handler := self._handlers.get(descriptor):  # an earlier one may have removed it
                handler(now)

    def _on_signals(self, now: float) -> None:
        for number in self._signal_handlers.keys() & os.read(self._signals, 4096):
            self._signal_handlers[number](now)
