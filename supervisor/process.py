"""A worker process, whether this supervisor launched it or adopted it from an earlier one.

Each worker has a folder with its pid file and a Unix socket. The worker listens on that socket, so
any later supervisor can connect to it. A worker also leads its own Unix session, which lets the
supervisor kill it together with all its children.
"""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from squall.cluster.host.background import within
from squall.cluster.host.files import ROTATE_BYTES, private_dir, rotate
from squall.cluster.host.processes import describe_exit, kill_session
from squall.cluster.platform import socket_address
from squall.cluster.protocol.channel import Channel
from squall.cluster.protocol.messages import Replaced, Report, WorkerHello, WorkerSpec
from squall.cluster.settings.keys import ClusterSettings

FromWorker = WorkerHello | Report | Replaced
_GREETING_SECS = 10.0
_EXIT_SECS = 10.0
_SECOND_CHANCE_SECS = 1.5  # reports come every second


def workers_dir(settings: ClusterSettings) -> Path:
    return settings.local_path / "supervisor" / "workers"


def _worker_in(folder: Path) -> psutil.Process | None:
    """The worker that runs in `folder`. The pid in the file may now belong to another process."""
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int((folder / "pid").read_text()))
        if folder.samefile(process.cwd()) and "squall.worker" in process.cmdline():
            return process
    return None


def stop_workers(settings: ClusterSettings) -> int:
    """Stop every worker that has a folder here, and return how many there were."""
    workers = list(filter(None, map(_worker_in, workers_dir(settings).glob("*"))))
    for signal_number in signal.SIGTERM, signal.SIGKILL:
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.send_signal(signal_number)
        psutil.wait_procs(workers, _EXIT_SECS)
    return len(workers)


async def _connect(folder: Path) -> Channel[FromWorker]:
    with socket_address(folder / "control") as address:
        return Channel(*await asyncio.open_unix_connection(address), FromWorker)


async def _greet(folder: Path) -> tuple[Channel[FromWorker] | None, WorkerSpec | None]:
    channel = None
    with suppress(OSError):
        channel = await _connect(folder)
        hello = await within(_GREETING_SECS, channel.receive())
        if isinstance(hello, WorkerHello):
            return channel, hello.spec
    if channel:
        channel.close()
    return None, None


async def receive_from_worker(
    channel: Channel[FromWorker], seconds: float, on_first_timeout: Callable[[], None]
) -> FromWorker:
    """The worker's next message. Raises `TimeoutError` if the worker is hung."""
    with suppress(TimeoutError):
        return await within(seconds, channel.receive())
    on_first_timeout()
    # Try once more, in case this process was the one that was paused.
    return await within(_SECOND_CHANCE_SECS, channel.receive())


class WorkerProcess:
    """A running worker, and the connection to it."""

    def __init__(
        self, pid: int, channel: Channel[FromWorker], popen: subprocess.Popen[bytes] | None = None
    ) -> None:
        self.pid = pid
        self.channel = channel
        self._popen = popen

    @classmethod
    async def launch(cls, folder: Path, log_file: Path, tethered: bool) -> "WorkerProcess":
        shutil.rmtree(folder, ignore_errors=True)
        if log_file.exists() and log_file.stat().st_size >= ROTATE_BYTES:
            rotate(log_file)
        private_dir(folder)
        with socket.socket(socket.AF_UNIX) as listener, log_file.open("ab") as output:
            with socket_address(folder / "control") as address:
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
        worker = cls(process.pid, channel, process)
        try:
            (folder / "pid").write_text(str(process.pid))
        except OSError:
            await worker.end()  # without the pid file, no later supervisor could find it
            raise
        return worker

    @classmethod
    async def adopt(cls, folder: Path) -> "tuple[WorkerProcess, WorkerSpec] | None":
        """Connect to the worker in `folder`, if any. Kill one that does not answer properly."""
        found = _worker_in(folder)
        if found is None:
            return None
        channel, spec = await _greet(folder)
        if channel and spec:
            return cls(found.pid, channel), spec
        if channel:
            channel.close()
        kill_session(found.pid)
        return None

    async def reconnect(self, folder: Path) -> bool:
        """Connect again. A live worker also disconnects from a supervisor that was paused."""
        channel, _ = await _greet(folder)
        if channel:
            self.channel.close()
            self.channel = channel
        return channel is not None

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    async def end(self) -> str:
        """Kill whatever is left of the worker and its children, and say how it ended."""
        self.channel.close()
        kill_session(self.pid)
        if self._popen is None:
            return "exited"
        return describe_exit(await asyncio.to_thread(self._popen.wait))
