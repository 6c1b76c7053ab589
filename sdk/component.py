"""What spouts and bolts have in common, and what their operators have in common."""

import logging
import os
import traceback
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NoReturn, TypeVar

from squall.cluster.host.processes import LEVELS
from squall.runtime.context import RestartTask, TaskContext
from squall.runtime.operator import Operator, Processor, Source
from squall.runtime.tuples import Tuple
from squall.sdk.hooks.callers import HookCaller
from squall.sdk.specs import Declared
from squall.stream.errors import SquallError

# An emit returns None without `need_task_ids`. `Any` spares its callers a check for that.
TaskIds = list[int] | Any
_SHOWN_CHARACTERS = 500  # of a tuple


_Initialize = Callable[[Any, dict[str, Any], dict[str, Any]], Any]


def any_parameter_names(initialize: _Initialize) -> _Initialize:
    """Hide the parameters' names from type checkers, so that an override may choose its own.

    Both `conf` and `storm_conf` are common. A `/` would do the same, but would also break the
    programs that call `super().initialize(storm_conf=...)`.
    """
    return initialize


class _NotRunning:
    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError(
            "This component is not running yet. Do this in `initialize` or later, "
            "or in a test through squall.testing."
        )


class Component(Declared):
    """The attributes and methods that all spouts and bolts have."""

    exit_on_exception = True
    """Whether an exception in a hook restarts the task."""

    storm_conf: dict[str, Any]
    """The conf, as `initialize` gets it."""
    context: dict[str, Any]
    """The topology context, with the same keys as in Storm's multilang handshake."""
    topology_name: str
    """The name that the topology was submitted under."""
    component_name: str
    """The component's id in the topology."""
    task_id: int
    """The task's id, which is unique in the topology."""
    debug: bool
    """Whether `topology.debug` is set."""
    logger: logging.Logger
    """A logger that writes to the task's log."""

    runtime_context: TaskContext = _NotRunning()  # type: ignore[assignment]

    def __init__(self, *_: Any, **__: Any) -> None:
        """pystorm's arguments are taken and ignored: the worker chooses the dialect."""
        self.pid = os.getpid()

    @any_parameter_names
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> Any:
        """Called once, before any other hook."""

    def close(self) -> Any:
        """Called last when the task is stopped, but not after a crash. It has 30 seconds."""

    def create_operator(self) -> Source | Processor:
        raise NotImplementedError

    def now(self) -> float:
        """Like `time.time()`. In a test it starts at 0, and `advance` moves it."""
        return self.runtime_context.wall_clock()

    def log(self, message: object, level: str | None = None) -> None:
        """Write to the task's log, at `trace`, `debug`, `info`, `warn` or `error`."""
        self.runtime_context.log(LEVELS.get(level or "info", logging.INFO), str(message))

    def report_metric(self, name: str, value: float | Mapping[str, float]) -> None:
        """Publish the latest value of a metric of your own."""
        self.runtime_context.metric(name, value)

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
        self.runtime_context.error(f"{text}\n{''.join(traceback.format_exception(exception))}")

    @staticmethod
    def is_heartbeat(tup: Tuple) -> bool:
        """Never true in a hook: Squall answers heartbeats itself."""
        return tup.task == -1 and tup.stream == "__heartbeat"

    def run(self) -> None:
        """Serve as a task on standard input and output, in a script that a worker has started."""
        from squall.runtime.python.process import serve

        serve(lambda: self)


C = TypeVar("C", bound=Component)
H = TypeVar("H", bound=HookCaller[Any])


class ComponentOperator(Operator, Generic[C, H]):
    """Adapts a component to the runtime: it turns an operator's calls into calls of hooks."""

    context: TaskContext
    hooks: H

    def __init__(self, component: C) -> None:
        self.component = component

    @abstractmethod
    def _create_caller(self) -> H: ...

    def open(self, context: TaskContext) -> None:
        component, conf = self.component, context.conf
        self.context = component.runtime_context = context
        component.storm_conf, component.context = conf, context.handshake
        component.topology_name = conf.get("topology.name", "")
        component.task_id, component.component_name = context.task_id, context.component_id
        component.debug = bool(conf.get("topology.debug"))
        component.logger = logging.getLogger(component.component_name)
        self.hooks = self._create_caller()
        context.on_close(self.hooks.close)
        with self.restart_on_error():
            self.declaration = component.declaration(conf)
            if self.declaration.needs_checkpoints and not context.supports_checkpoints:
                raise SquallError(
                    f"{type(component).__name__} needs checkpoints. So it needs a worker of the "
                    "same Squall, and cannot lead to a bolt that gathers DRPC requests."
                )
            self.hooks.run(component.initialize, conf, context.handshake)
        self.restarts_in_outage = component.exit_on_exception

    @contextmanager
    def restart_on_error(self) -> Iterator[None]:
        """Restart the task if the block raises, whatever `exit_on_exception` says."""
        try:
            yield
        except Exception as error:
            self.component.raise_exception(error)
            raise RestartTask from error

    def wait_until_idle(self) -> None:
        self.hooks.wait_until_idle()

    def close(self) -> None:
        # A call that went on would use what `close` releases, and its error would end the process.
        self.hooks.cancel_calls()
        self.hooks.call(self.component.close)
