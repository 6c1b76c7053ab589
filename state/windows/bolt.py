"""`WindowedBolt`, which collects its inputs in stored windows."""

from collections.abc import Mapping
from typing import Any

from squall.checkpoints.plan import Declaration, Role
from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple
from squall.sdk.specs import Config, Inputs, Parallelism, Spec, mistake
from squall.state.windows.operator import WindowOperator
from squall.state.windows.shapes import Shape
from squall.state.windows.window import LATE_FIELDS, LATE_STREAM, WindowHooks
from squall.stream.topology import Stream


class WindowedBolt(WindowHooks):
    """Collects each key's inputs in windows, and emits each window once, when it has closed."""

    @classmethod
    def declaration(cls, conf: Mapping[str, Any]) -> Declaration:
        return Declaration(Role.WINDOWS, needs_checkpoints=True)

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        inputs: Inputs | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
    ) -> Spec:
        spec = super().spec(name, inputs, par, config)
        if not isinstance(getattr(cls, "window", Shape(1, 1)), Shape):
            raise mistake(f"{cls.__name__}.window must be a Tumbling, Sliding or Session")
        spec.streams.setdefault(LATE_STREAM, Stream(LATE_FIELDS))
        return spec

    def process_late(self, tup: Tuple) -> None:
        self.__operator.pass_on_late(tup)

    def create_operator(self) -> Processor:
        self.__operator = WindowOperator(self)
        return self.__operator
