"""Runs the batched runtime beside a library's loop, from the handshake until the process ends.

Requests arrive on stdin, and results leave on a pipe of their own. So stdout is still the library's
and the component's, and what they write there reaches the log even if the process then crashes.
"""

import atexit
import os
import signal
import sys
import traceback
from _thread import start_new_thread
from collections import deque
from contextlib import suppress
from functools import update_wrapper
from typing import Any, NoReturn

from squall.cluster.host.pipes import read_pipe
from squall.cluster.net.frames import Frames, frame
from squall.multilang.batched.messages import Request, Results, Setup, in_parts
from squall.runtime.python.native.bolt import (
    CheckpointedNativeBoltTask,
    LibraryBolt,
    NativeBoltTask,
)
from squall.runtime.python.native.library import Library
from squall.runtime.python.native.spout import LibrarySpout, NativeSpoutTask
from squall.runtime.python.task import PipeClosed

# msgspec looks our modules up as it builds a decoder, and they are about to be hidden.
_FRAMES: Frames[Any] = Frames(Request, sys.maxsize)


def take_over(library: Library, results: int) -> None:
    """Call this in the main thread, as soon as the library has answered the handshake."""
    _Process(library, results).start()


class _Process:
    def __init__(self, library: Library, results: int) -> None:
        self._library, self._bridge = library, library.outbox.bridge
        self._input, self._results = os.dup(0), results
        self._requests: deque[Any] = deque()
        self._exit = os._exit

    def start(self) -> None:
        library, bridge = self._library, self._bridge
        try:
            self._task = self._reroute(self._take_request())
            self._task.set_routing(self._take_request())
        except PipeClosed:  # it is being stopped, so the library will find the end of its input
            bridge.refill(iter(library.read_wire, None))
            return
        bridge.send_output, bridge.give_up = self._task.send_output, library.give_up
        bridge.on_start, bridge.before_waiting = self._check_again, library.flush_output
        os.register_at_fork(after_in_child=bridge.disown)
        atexit.register(self._leave)
        os._exit = update_wrapper(lambda status: self._leave_and_exit(status), os._exit)
        # The new thread inherits this mask, so every signal interrupts one of the component's.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        start_new_thread(self._serve, ())  # not `threading`, whose count pystorm goes by at exit
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _reroute(self, setup: Setup) -> NativeSpoutTask | NativeBoltTask:
        library = self._library
        if setup.topology.component(setup.components[setup.task]).role == "spout":
            spout = NativeSpoutTask(LibrarySpout(library), setup, self._send, library)
            library.reroute_spout(spout, spout.emit_quickly)
            return spout
        kind = CheckpointedNativeBoltTask if setup.is_checkpointed else NativeBoltTask
        bolt = kind(LibraryBolt(library), setup, self._send, library)
        library.reroute_bolt(bolt)
        return bolt

    def _check_again(self) -> None:
        """`initialize` has returned, and may have changed the library."""
        if doubt := self._library.doubt():
            self._library.give_up(doubt)

    def _serve(self) -> None:
        task, bridge = self._task, self._bridge
        with bridge.gate:
            try:
                with suppress(PipeClosed):
                    task.operator.open(task)
                    task.take_records()
                    task.announce()
                    while True:
                        if not self._requests:
                            bridge.wait_for_input(self._input)
                            self._read()
                        else:
                            task.step(self._requests.popleft())
                if not bridge.is_over:
                    bridge.is_over = True
                    task.take_records()
                    task.flush(closed=True)
                bridge.refill(iter(self._library.read_wire, None))
            except BaseException:  # a fault of ours, and the component would wait for ever
                traceback.print_exc()
                self._exit(1)

    def _take_request(self) -> Any:
        while not self._requests:
            self._read()
        return self._requests.popleft()

    def _read(self) -> None:
        if not (data := read_pipe(self._input)):
            raise PipeClosed
        self._requests += _FRAMES.feed(data)

    def _send(self, results: Results) -> None:
        with suppress(BrokenPipeError):  # the worker has gone, and that ends the input too
            for part in in_parts(results):
                unwritten = memoryview(frame(part))
                while unwritten:
                    unwritten = unwritten[os.write(self._results, unwritten) :]

    def _leave(self) -> None:
        """On the wire, all that the component has sent counts, however it then exits."""
        bridge = self._bridge
        if not bridge.is_forked:
            with bridge.gate:
                was_over, bridge.is_over, bridge.is_attended = bridge.is_over, True, False
                self._task.take_records()
                self._task.flush() if was_over else self._task.leave()

    def _leave_and_exit(self, status: int) -> NoReturn:
        try:
            self._leave()
        finally:
            self._exit(status)
