"""A worker process, whether this supervisor started it or an earlier one did."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from squall.cluster.channel import Channel
from squall.cluster.files import private_dir
from squall.cluster.messages import Report, WorkerHello, WorkerSpec
from squall.cluster.processes import describe_exit

FromWorker = WorkerHello | Report
_ADOPTION_SECS = 5.0


@contextmanager
def _control_address(folder: Path) -> Iterator[str]:
    """A socket's path may be only about 100 bytes long, and the folder's may be longer."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/control"
    finally:
        os.close(descriptor)


async def _connect(folder: Path) -> Channel[FromWorker]:
    with _control_address(folder) as address:
        return Channel(*await asyncio.open_unix_connection(address), FromWorker)


class WorkerProcess:
    def __init__(
        self, pid: int, channel: Channel[FromWorker], own: subprocess.Popen[bytes] | None = None
    ) -> None:
        self.pid = pid
        self.channel = channel
        self._own = own

    @classmethod
    async def launch(cls, folder: Path, log_file: Path, tethered: bool) -> "WorkerProcess":
        shutil.rmtree(folder, ignore_errors=True)
        private_dir(folder)
        with socket.socket(socket.AF_UNIX) as listener, log_file.open("ab") as output:
            with _control_address(folder) as address:
                listener.bind(address)
            listener.listen()
            channel = await _connect(folder)
            command = [sys.executable, "-P", "-m", "squall.worker", str(listener.fileno())]
            process = subprocess.Popen(
                [*command, "tethered"] if tethered else command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        (folder / "pid").write_text(str(process.pid))
        return cls(process.pid, channel, process)

    @classmethod
    async def adopt(cls, folder: Path) -> "tuple[WorkerProcess, WorkerSpec] | None":
        """The worker that runs in `folder`, if there is a sound one."""
        try:
            channel = await _connect(folder)
        except OSError:
            return None
        try:
            hello = await asyncio.wait_for(channel.receive(), _ADOPTION_SECS)
        except TimeoutError:  # its socket is open, so the pid is still its own
            await cls(int((folder / "pid").read_text()), channel).end()
            return None
        except ConnectionError:
            hello = None
        if isinstance(hello, WorkerHello) and hello.spec:
            return cls(hello.pid, channel), hello.spec
        channel.close()
        return None

    def terminate(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGTERM)

    async def end(self) -> str:
        """Kill whatever is left of the worker and its children, and say how it ended."""
        self.channel.close()
        # Children die with their worker, unless they have left their process group.
        for pid in psutil.pids():
            with suppress(ProcessLookupError, PermissionError):
                if os.getsid(pid) == self.pid:
                    os.kill(pid, signal.SIGKILL)
        if self._own is None:
            return "exited"
        return describe_exit(await asyncio.to_thread(self._own.wait))
