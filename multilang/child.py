"""A component's process, with pipes that never block."""

import fcntl
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

PIPE_BYTES = 1 << 16


class Child:
    def __init__(self, argv: Sequence[str], cwd: str, environment: Mapping[str, str]) -> None:
        watched, self._lifeline = os.pipe()
        try:
            self._process = subprocess.Popen(
                argv,
                cwd=cwd,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                pass_fds=[watched],
                process_group=0,
            )
            # When the lifeline closes, however this process ends, the kernel kills the child's
            # whole group. A parent-death signal would miss whatever a wrapper script starts.
            fcntl.fcntl(watched, fcntl.F_SETOWN, -self._process.pid)
            fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
        except BaseException:
            os.close(self._lifeline)
            raise
        finally:
            os.close(watched)
        stdin, stdout, stderr = self._process.stdin, self._process.stdout, self._process.stderr
        assert stdin and stdout and stderr
        self._pipes = stdin, stdout, stderr
        self.pid = self._process.pid
        self.stdin, self.stdout, self.stderr = (pipe.fileno() for pipe in self._pipes)
        for descriptor in self.stdin, self.stdout, self.stderr:
            os.set_blocking(descriptor, False)
        self.unwritten = bytearray()

    def write(self, data: bytes = b"") -> None:
        """Write what the pipe takes now, and keep the rest in `unwritten`."""
        self.unwritten += data
        try:
            del self.unwritten[: os.write(self.stdin, self.unwritten)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self.unwritten.clear()  # its exit, or its silence, will tell the owner

    @staticmethod
    def read(descriptor: int) -> bytes | None:
        """Empty at the end of the stream; None if nothing is there yet."""
        try:
            return os.read(descriptor, PIPE_BYTES)
        except BlockingIOError:
            return None

    def exit_status(self) -> int | None:
        return self._process.poll()

    def close_stdin(self) -> None:
        self.unwritten.clear()
        self._pipes[0].close()

    def signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        os.close(self._lifeline)
