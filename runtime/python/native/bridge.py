"""Connects the component's threads with the runtime's thread.

The library's loop pulls its input, and the runtime pushes. So the runtime has a thread of its own,
which hands the main thread an iterator, and waits until that has been used up. This also keeps the
runtime's records safe from a signal handler that raises, as pystorm's tickless bolt has: handlers
run only in the main thread, and all that it does here may be interrupted anywhere.

The component's output is a list of records, which any thread extends in one atomic call. The
runtime takes them in order. It holds the *gate* except while it waits, so a thread that passes
through the gate is held up while the worker is not reading, as it would be by a full pipe.
"""

import os
import select
import time
from _thread import RLock
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from squall.runtime.python.task import PipeClosed

_FLUSH_SECS = 0.01  # the longest that an emit waits while the component goes on
_FLUSH_BYTES = 1 << 20  # of large records; small ones are bounded by that time
_PAUSE_SECS = 0.0001


class Bridge:
    # The owner sets these four.
    send_output: Callable[[], None]  # takes the records, and sends the worker what comes of them
    before_waiting: Callable[[], None]  # is called by the main thread
    give_up: Callable[[str], None]  # has the task restarted on the wire, for that reason
    on_start: Callable[[], None]  # is called by the main thread, at its first read

    def __init__(self) -> None:
        self.items: Iterator[Any] = iter(())  # what the library reads next
        self.records: list[Any] = []
        self.is_attended = False  # the runtime is sure to take the records soon
        self.gate = RLock()
        self.is_over = False  # the runtime's thread has ended, so a writer must do its work
        self.is_careful = False  # a crash is likely, so a writer waits until its record is sent
        self.is_forked = False
        self._first_items = self.items
        self._used_up: SimpleQueue[Iterator[Any] | None] = SimpleQueue()  # None asks for a flush
        self._refilled: SimpleQueue[None] = SimpleQueue()
        self._is_idle = False
        self._takes = 0  # how often the runtime has begun to take the records
        self._large_bytes = 0  # among the records
        self._alarm, self._ringer = os.pipe()

    # The component's side

    def read(self) -> Any:
        while True:
            items = self.items
            for item in items:
                return item
            if self.is_forked:
                self.give_up("a process that it forked reads its input")
            if items is self._first_items:
                self.on_start()
            self.before_waiting()
            self._used_up.put(items)
            self._refilled.get()

    def notify(self) -> None:
        """Call this after adding records, unless `is_attended`."""
        if self.is_forked:
            self.give_up("a process that it forked emits, acks or fails")
        if self.is_careful:
            self._wait_until_taken()
        self._wake_runtime()

    def make_room(self, size: int) -> None:
        """Call this before adding a record that may be large."""
        if self._large_bytes > _FLUSH_BYTES and not self.is_forked:
            self._wait_until_taken()
        self._large_bytes += size

    def _wake_runtime(self) -> None:
        """If the runtime is sending, this waits until it has finished."""
        with self.gate:
            if self.is_over:
                self.send_output()
            elif self._is_idle:
                os.write(self._ringer, b"!")
                self._is_idle = False

    def _wait_until_taken(self) -> None:
        takes = self._takes
        self._used_up.put(None)
        while self.records and self._takes == takes:
            time.sleep(_PAUSE_SECS)
            self._wake_runtime()

    def disown(self) -> None:
        """Call this in a forked process, which has no runtime."""
        self.is_forked, self.is_attended, self.items = True, False, iter(())

    # The runtime's side, which holds the gate

    def take_records(self) -> list[Any]:
        self._takes += 1
        records, self._large_bytes = self.records[:], 0
        del self.records[: len(records)]
        return records

    def refill(self, items: Iterator[Any]) -> None:
        self.items = items
        self._refilled.put(None)

    def hand_over(self, items: Iterator[Any]) -> None:
        """Return when the library has dealt with all the items, and asks for more."""
        self.refill(items)
        self._wait_until_used_up(items)

    def wait_for_start(self) -> None:
        self._wait_until_used_up(self._first_items)

    def _wait_until_used_up(self, items: Iterator[Any]) -> None:
        while True:
            self.is_attended = not self.is_careful
            self.gate.release()
            try:
                with suppress(Empty):
                    if self._used_up.get(timeout=_FLUSH_SECS) is items:
                        return
            finally:
                self._resume()
            self.send_output()

    def wait_for_input(self, descriptor: int) -> None:
        """Meanwhile, send what the component's own threads emit."""
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        poll.register(self._alarm, select.POLLIN)
        while True:
            if self.records:
                self.send_output()
            self._is_idle = True
            self.gate.release()
            ready = dict(poll.poll())
            self._resume()
            if self._alarm in ready:
                os.read(self._alarm, 64)
            if descriptor in ready:
                return

    def _resume(self) -> None:
        self.gate.acquire()
        self.is_attended = self._is_idle = False
        if self.is_over:
            raise PipeClosed
