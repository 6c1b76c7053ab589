"""What spouts and bolts have in common."""

import logging
import os
import traceback
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from squall.cluster.host.processes import TRACE
from squall.runtime.context import Emit, Port
from squall.runtime.tuples import Tuple
from squall.sdk.specs import Declared

LEVELS = {
    "trace": TRACE,
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "critical": logging.CRITICAL,
}
TaskIds = list[int] | Any  # None without `need_task_ids`, which callers need not be made to check
_SHOWN_CHARACTERS = 500  # of a tuple


class _NotRunning:
    def __getattr__(self, name: str) -> NoReturn:
        self()

    def __call__(self, *_: object) -> NoReturn:
        raise RuntimeError(
            "This component is not running yet. Do this in `initialize` or later, "
            "or in a test through squall.testing."
        )


class Component(Declared):
    """These are common to all."""

    exit_on_exception = True
    """After an exception in a hook: restart the task, or carry on."""

    storm_conf: dict[str, Any]
    """The conf, as `initialize` gets it."""
    context: dict[str, Any]
    """Its place in the topology, with the keys of Storm's handshake."""
    topology_name: str
    """The name that it was submitted under."""
    component_name: str
    """Its id in the topology."""
    task_id: int
    """Unique in the topology."""
    debug: bool
    """Whether `topology.debug` is set."""
    logger: logging.Logger
    """Writes to the task's log."""

    # Subclasses are users' code, which must be free to have a `_port` or an `_emit`.
    _squall_port: Port = _NotRunning()  # type: ignore[assignment]
    _squall_emit: Emit = _NotRunning()

    def __init__(self, *_: Any, **__: Any) -> None:
        """pystorm's arguments are taken and ignored: the worker chooses the dialect."""
        self.pid = os.getpid()

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> Any:
        """Called once, before any other hook."""

    def _squall_start(self) -> None:
        """After `initialize`, whose overriders need not call ours."""

    def log(self, message: object, level: str | None = None) -> None:
        """Write to the task's log, at `trace`, `debug`, `info`, `warn` or `error`."""
        self._squall_port.log(LEVELS.get(level or "info", logging.INFO), str(message))

    def report_metric(self, name: str, value: float | Mapping[str, float]) -> None:
        """Publish the latest value of a metric of your own."""
        self._squall_port.metric(name, value)

    def raise_exception(
        self, exception: BaseException, tup: Tuple | Sequence[Tuple] | None = None
    ) -> None:
        """Report an exception as an error of this component, and carry on."""
        inputs = [tup] if isinstance(tup, Tuple) else tup or []
        text = f"{type(exception).__name__}: {exception}"
        if inputs:
            values = repr(list(inputs[0].values))[:_SHOWN_CHARACTERS]
            others = f" and {len(inputs) - 1:,} more" if len(inputs) > 1 else ""
            text += f"\nThe input was {values} from [{inputs[0].component}]{others}."
        self._squall_port.error(f"{text}\n{''.join(traceback.format_exception(exception))}")

    @staticmethod
    def is_heartbeat(tup: Tuple) -> bool:
        """Never true in a hook: Squall answers heartbeats itself."""
        return tup.task == -1 and tup.stream == "__heartbeat"

    def run(self) -> None:
        """Serve as a task on standard input and output, in a script that a worker has started."""
        from squall.runtime.python.process import serve

        serve(lambda: self)
