"""A DRPC function as one class."""

from copy import copy
from inspect import isawaitable
from typing import Any

from squall.runtime.tuples import Tuple
from squall.sdk.bolt import Bolt
from squall.sdk.foreign import DRPCSpout, ReturnResults
from squall.sdk.hooks.inspection import placeholder
from squall.sdk.specs import Config, Grouping, Inputs, Parallelism, Spec, mistake


class DRPCFunction(Bolt):
    """Answers the DRPC function that has its spec's name. An exception fails only that request."""

    outputs = ("result", "return_info")
    exit_on_exception = False

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        inputs: Inputs | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
    ) -> Spec:
        """Declare the function. It takes no `inputs`: Squall adds its spout and result bolt."""
        if inputs is not None:
            raise mistake(f"{cls.__name__} gets its requests from DRPC, and takes no inputs")
        return _FunctionSpec(cls, "bolt", name, None, par, config)

    @placeholder
    def call(self, args: str) -> Any:
        """Return the answer. One that is not a string is sent as JSON."""
        raise NotImplementedError

    def process(self, tup: Tuple) -> Any:
        args, return_info = tup.values
        result = self.call(args)

        async def emit_when_done() -> None:
            self.emit([await result, return_info])

        return emit_when_done() if isawaitable(result) else self.emit([result, return_info])


class _FunctionSpec(Spec):
    def parts(self, name: str) -> dict[str, Spec]:
        requests = DRPCSpout.spec(name)
        function = copy(self)
        function.inputs = {requests["default"]: Grouping.SHUFFLE}
        results = ReturnResults.spec({function: Grouping.LOCAL_OR_SHUFFLE})
        requests.where = results.where = self.where
        return {f"{name}-requests": requests, name: function, f"{name}-results": results}
