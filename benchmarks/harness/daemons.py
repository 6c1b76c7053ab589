"""Start one round's daemons, wait on them with deadlines, and leave no process behind."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self, TypeVar

import psutil

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
POLL_SECONDS = 0.05
GRACE_SECONDS = 10
PR_SET_CHILD_SUBREAPER = 36


class RoundError(Exception):
    """A round could not be completed, or gave a wrong result."""


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:  # All at once, or the kernel could hand out one port twice.
        listeners = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def environment() -> dict[str, str]:
    """Return the environment without two variables that images often set and that slow Python."""
    switches = "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"
    return {name: value for name, value in os.environ.items() if name not in switches}


class Daemons:
    """Owns every process that descends from this one while the `with` block runs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._started: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        # SIGTERM and SIGHUP now raise KeyboardInterrupt as Ctrl-C does, so `__exit__` always runs.
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.default_int_handler)
        if sys.platform == "linux":
            # Storm's workers outlive their supervisor by design. Adopt them, to end them.
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
        self._inherited = _descendants()
        return self

    def __exit__(self, *exc_info: object) -> None:
        # A second Ctrl-C waits until the cleanup is done.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            self._stop()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def start(self, name: str, command: Sequence[str | Path]) -> int:
        """Return the process's id."""
        with (self.folder / f"{name}.out").open("wb") as output:
            self._started[name] = subprocess.Popen(
                command,
                cwd=self.folder,
                env=environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C reaches the harness alone, which stops the rest.
            )
        return self._started[name].pid

    def wait_for(self, what: str, probe: Callable[[], T | None], seconds: float = 90) -> T:
        """Return the first true value of `probe`. Give up at once if a daemon has exited."""
        deadline = time.monotonic() + seconds
        while not (value := probe()):
            for name, daemon in self._started.items():
                if daemon.poll() is not None:
                    raise RoundError(f"{name} exited with status {daemon.returncode} before {what}")
            if time.monotonic() > deadline:
                raise RoundError(f"waited {seconds:g} s for {what}")
            time.sleep(POLL_SECONDS)
        return value

    def wait_for_exit(self, seconds: float) -> None:
        """Wait until every process that was started has ended well."""
        deadline = time.monotonic() + seconds
        for name, daemon in self._started.items():
            while daemon.poll() is None:
                if time.monotonic() > deadline:
                    raise RoundError(f"waited {seconds:g} s for {name} to end")
                time.sleep(0.005)
            if daemon.returncode:
                raise RoundError(f"{name} exited with status {daemon.returncode}")

    def reap_orphans(self) -> None:
        """Reap adopted zombies, as init would. Storm restarts a worker only when they are gone."""
        ours = {daemon.pid for daemon in self._started.values()}
        for child in psutil.Process().children():
            if child.pid not in ours and child.status() == psutil.STATUS_ZOMBIE:
                child.wait()

    def _stop(self) -> None:
        known = _descendants()
        for daemon in reversed(self._started.values()):
            daemon.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                daemon.wait(GRACE_SECONDS)
        # Repeated, because a process may start another between the listing and the kill.
        deadline = time.monotonic() + GRACE_SECONDS
        while left := {p for p in known | _descendants() if p.is_running()} - self._inherited:
            if time.monotonic() > deadline:
                raise RoundError(f"could not end processes {sorted(p.pid for p in left)}")
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(left, timeout=1)


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))
