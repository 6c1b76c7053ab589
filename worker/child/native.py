"""Offers a child the native path, and drives it there if it accepts.

The offer is in the environment, with a pipe for the child's results. Only a Python that starts
with Squall's `sitecustomize` sees it (`runtime/python/native/`). That writes its decision to the
pipe before it answers the handshake. Any other child ignores both, and runs on the wire.
"""

import json
import os
import sys
from collections.abc import Mapping
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

import squall
from squall.multilang.batched.spout import BatchedSpoutSession
from squall.multilang.native.bolt import NativeBoltSession
from squall.multilang.native.stdout import StdoutSession
from squall.multilang.shell.session import ShellSession
from squall.worker.child.driver import ChildDriver, Launch
from squall.worker.child.process import Child

_PACKAGE = Path(squall.__file__).parent
_BOOT = str(_PACKAGE / "runtime/python/native/boot")
_LIBRARIES = "fastrlock", "msgpack", "msgspec", "orjson"  # that the runtime imports
_NO_ANSWER = "it is not on pystorm or storm.py, under a Python 3.11 or later that reads PYTHONPATH"


class NativeDriver(ChildDriver):
    """Until the child accepts, and if it never does, this is a plain `ChildDriver`."""

    _stdout: StdoutSession | None = None
    _results: int  # our end of the pipe

    def _start_child(self, launch: Launch) -> Child:
        ours, theirs = os.pipe()
        try:
            environment = _with_offer(launch.environment, theirs)
            child = Child(launch.component.argv, launch.cwd, environment, [theirs])
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        os.set_blocking(ours, False)
        self._results = ours
        return child

    def _on_handshake(self, session: ShellSession, now: float) -> None:
        decision = (Child.read(self._results) or b"").decode(errors="replace")
        path, _, reason = decision.strip().partition(" ")
        if path != "native" or self._hung_up:
            self.wire_reason = reason or _NO_ANSWER
            super()._on_handshake(session, now)
            return
        self._take_batched(BatchedSpoutSession, NativeBoltSession, reason, now)
        self._stdout = StdoutSession(session, now)
        self._loop.watch(self.child.stdout, None)
        self._loop.watch(self.child.stdout, self._read_stdout)
        self._output = self._results
        self._throttle()

    def _read_stdout(self, now: float) -> None:
        assert self._stdout
        data = self.child.read(self.child.stdout)
        if data:
            self.session.heard_at = now
            self._feed(self._stdout, data, now)
            self.wire_reason = self._stdout.wire_reason
        elif data is not None:
            self._loop.watch(self.child.stdout, None)

    @property
    def must_restart(self) -> bool:
        return bool(self._stdout and self.wire_reason)

    def _receive(self, data: bytes, now: float) -> None:
        """An ack must not count if an emit has gone to stdout before it, and so is lost."""
        if self._stdout:
            self._read_stdout(now)
        if not self.must_restart:
            super()._receive(data, now)

    def pulse(self, now: float) -> None:
        super().pulse(now)
        if self._stdout:
            self._stdout.pulse(now)

    def _close_session(self, now: float) -> None:
        if self._stdout:
            self._read_stdout(now)
            self._stdout.close()
        super()._close_session(now)
        self._loop.watch(self._results, None)
        os.close(self._results)


def _with_offer(environment: Mapping[str, str], results: int) -> dict[str, str]:
    own = environment.get("PYTHONPATH")
    return {
        **environment,
        "PYTHONPATH": os.pathsep.join(filter(None, [_BOOT, own])),
        "SQUALL_PYTHONPATH_WAS_UNSET": "" if own else "1",
        "SQUALL_NATIVE": f"{results} {os.fstat(results).st_ino} {_basis()}",
    }


@cache
def _basis() -> str:
    """Where a child finds Squall, and the libraries that were compiled for the worker's Python."""
    origins = {name: getattr(find_spec(name), "origin", "") for name in _LIBRARIES}
    return json.dumps(
        {
            "python": sys.executable,
            "suffix": EXTENSION_SUFFIXES[0],
            "squall": str(_PACKAGE.parent),
            "libraries": {name: str(Path(file).parents[1]) for name, file in origins.items()},
        }
    )
