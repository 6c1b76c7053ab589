"""Carries a worker's checkpoint requests to its storage process, and the replies back.

Storage has a process of its own, so that a slow database never holds up the worker's loop.
"""

import signal
import sys
from collections.abc import Callable, Mapping, Sequence

from squall.checkpoints.messages import StorageFailed, StorageReply, StorageRequest
from squall.cluster.host.processes import describe_exit
from squall.cluster.host.state_location import StorageSetup
from squall.cluster.net.frames import Frames, frame
from squall.worker.child.process import Child
from squall.worker.loop import WRITE, Loop

_STDERR_TAIL_BYTES = 2000


class StorageProcess:
    """Owns the storage process. After a crash, the next request starts a new one."""

    def __init__(
        self,
        argv: Sequence[str],
        cwd: str,
        environment: Mapping[str, str],
        setup: StorageSetup,
        loop: Loop,
        on_reply: Callable[[StorageReply, float], None],
    ) -> None:
        self.unanswered = 0
        self._launch, self._setup = (argv, cwd, environment), setup
        self._loop, self._on_reply = loop, on_reply
        self._child: Child | None = None
        self._start()

    def _start(self) -> Child:
        child = self._child = Child(*self._launch)
        self._frames: Frames[StorageReply] = Frames(StorageReply, sys.maxsize)
        self._stderr = b""
        self._loop.watch(child.stdout, self._on_stdout)
        self._loop.watch(child.stderr, self._on_stderr)
        child.write([frame(self._setup)])
        return child

    def send(self, requests: list[StorageRequest]) -> None:
        """Send the requests, and clear the list."""
        if child := self._child or (self._start() if requests else None):
            self.unanswered += len(requests)
            child.write(map(frame, requests))
            requests.clear()
            self._loop.watch(child.stdin, self._on_writable if child.unwritten else None, WRITE)

    def _on_writable(self, now: float) -> None:
        self.send([])

    def _on_stdout(self, now: float) -> None:
        if self._child and (data := self._child.read(self._child.stdout)) is not None:
            if not data:
                self._loop.watch(self._child.stdout, None)
            for reply in self._frames.feed(data):
                self.unanswered -= 1
                self._on_reply(reply, now)

    def _on_stderr(self, now: float) -> None:
        if self._child and (data := self._child.read(self._child.stderr)) is not None:
            if not data:
                self._loop.watch(self._child.stderr, None)
            self._stderr = (self._stderr + data)[-_STDERR_TAIL_BYTES:]

    def reap(self, now: float) -> None:
        """Call when some child of this process has exited."""
        if self._child and (status := self._child.exit_status()) is not None:
            self._on_stderr(now)
            self.close()
            said = self._stderr.decode(errors="replace").strip()
            text = f"The process that stores checkpoints {describe_exit(status)}. {said}"
            self._on_reply(StorageFailed(text.strip()), now)

    def close(self) -> None:
        """Kill the process. It needs no time to finish, since unstored work is rolled back."""
        if child := self._child:
            self._child, self.unanswered = None, 0
            for descriptor in child.stdin, child.stdout, child.stderr:
                self._loop.watch(descriptor, None)
            child.signal(signal.SIGKILL)
            child.close()
