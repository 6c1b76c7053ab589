"""`WindowedBolt`, which collects its inputs in stored windows."""

from squall.runtime.operator import Processor
from squall.runtime.tuples import Tuple
from squall.sdk.specs import Config, Inputs, Parallelism, Spec, mistake
from squall.state.windows.operator import WindowOperator
from squall.state.windows.shapes import Shape
from squall.state.windows.window import LATE_FIELDS, LATE_STREAM, WindowHooks
from squall.stream.topology import Stream


class WindowedBolt(WindowHooks):
    """Acks an input when it is stored, and emits each window until that has been acked."""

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
        self.__operator.emit_late(tup)

    def create_operator(self) -> Processor:
        self.__operator = WindowOperator(self)
        return self.__operator
