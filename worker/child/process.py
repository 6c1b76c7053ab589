"""A component's process, with pipes that never block."""

import os
import signal
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from io import FileIO

from squall.cluster.host.pipes import PIPE_BYTES, WIDE_PIPE_BYTES, read_pipe
from squall.cluster.host.processes import kill_session, start_tethered
from squall.cluster.platform import widen_pipe


class Child:
    def __init__(
        self,
        argv: Sequence[str],
        cwd: str,
        environment: Mapping[str, str],
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._token = os.urandom(8).hex()  # whatever it starts inherits this
        with ExitStack() as theirs, ExitStack() as ours:
            stdin, to_stdin = _pipe(theirs, ours)
            from_stdout, stdout = _pipe(ours, theirs)
            from_stderr, stderr = _pipe(ours, theirs)
            # By these a process can tell whether the passed descriptors are meant for it.
            inodes = " ".join(str(os.fstat(each.fileno()).st_ino) for each in (stdin, stdout))
            own = {"SQUALL_RUN": self._token} | ({"SQUALL_PIPES": inodes} if pass_fds else {})
            self._process, self._lifeline = start_tethered(
                argv,
                pass_fds,
                cwd=cwd,
                env={**environment, **own},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
            )
            ours.pop_all()
        self._pipes = to_stdin, from_stdout, from_stderr
        self.pid = self._process.pid
        self.stdin, self.stdout, self.stderr = (pipe.fileno() for pipe in self._pipes)
        for descriptor in self.stdin, self.stdout, self.stderr:
            os.set_blocking(descriptor, False)
        self.unwritten: deque[bytes | memoryview] = deque()

    def write(self, chunks: Iterable[bytes] = ()) -> None:
        """Write what the pipe takes now, and keep the rest in `unwritten`."""
        unwritten = self.unwritten
        unwritten += filter(None, chunks)
        try:
            while unwritten:
                written = os.write(self.stdin, unwritten[0])
                if written < len(chunk := unwritten.popleft()):
                    unwritten.appendleft(memoryview(chunk)[written:])
        except BlockingIOError:
            widen_pipe(self.stdin, WIDE_PIPE_BYTES)
        except BrokenPipeError:
            self.unwritten.clear()  # its exit, or its silence, will tell the owner

    @staticmethod
    def read(descriptor: int) -> bytes | None:
        """Empty at the end of the stream; None if nothing is there yet."""
        try:
            data = read_pipe(descriptor)
        except BlockingIOError:
            return None
        if len(data) > PIPE_BYTES // 2:
            widen_pipe(descriptor, WIDE_PIPE_BYTES)
        return data

    def exit_status(self) -> int | None:
        return self._process.poll()

    def close_stdin(self) -> None:
        self.unwritten.clear()
        self._pipes[0].close()

    def signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(self.pid, number)

    def kill_leftovers(self) -> None:
        """Kill all that the child started, even in other process groups, as `timeout` makes."""
        self.signal(signal.SIGKILL)
        kill_session(os.getsid(0), self._token)

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        os.close(self._lifeline)


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[FileIO, FileIO]:
    """Open a pipe, each of whose ends is closed by its stack."""
    output, sink = os.pipe()
    return reader.enter_context(FileIO(output)), writer.enter_context(FileIO(sink, "w"))
