"""Specs for components that are not Python classes."""

from collections.abc import Sequence

from squall.sdk.specs import Config, Declared, Inputs, Parallelism, Spec, Stream, mistake
from squall.stream import stock
from squall.stream.errors import InvalidTopologyError
from squall.stream.topology import stock_streams

Outputs = Sequence[str | Stream]


def _argv(command: str | None, script: str | Sequence[str] | None) -> list[str]:
    if not command:
        raise mistake("a shell component needs a command")
    return [command, *([script] if isinstance(script, str) else script or [])]


class ShellSpout(Declared):
    """A spout in any language."""

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        command: str | None = None,
        script: str | Sequence[str] | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
        outputs: Outputs | None = None,
    ) -> Spec:
        """Runs `command` with `script`, which is one argument or a list of them."""
        argv = _argv(command, script)
        return Spec(cls, "spout", name, None, par, config, outputs=outputs, argv=argv)


class ShellBolt(Declared):
    """A bolt in any language."""

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        command: str | None = None,
        script: str | Sequence[str] | None = None,
        inputs: Inputs | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
        outputs: Outputs | None = None,
    ) -> Spec:
        """Runs `command` with `script`, which is one argument or a list of them."""
        argv = _argv(command, script)
        return Spec(cls, "bolt", name, inputs, par, config, outputs=outputs, argv=argv)


def _stock(
    kind: type[Declared],
    stock_class: str,
    arguments: Sequence[str | Spec],
    name: str | None,
    inputs: Inputs | None,
    par: Parallelism | None,
    config: Config | None = None,
    outputs: Outputs | None = None,
) -> Spec:
    own = [Stream(each.fields, stream) for stream, each in stock_streams(stock_class).items()]
    role, outputs = stock.SIGNATURES[stock_class].role, outputs or kind.outputs or own
    return Spec(
        kind, role, name, inputs, par, config, outputs=outputs, argv=arguments, stock=stock_class
    )


def _stock_class(full_class_name: str | None) -> str:
    try:
        return stock.stock_name(full_class_name or "in serialized_java")
    except InvalidTopologyError as error:
        raise mistake(f"this component {error}") from None


class JavaSpout(Declared):
    """One of the Java spouts that Squall has its own version of."""

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        serialized_java: bytes | None = None,
        full_class_name: str | None = None,
        args_list: Sequence[str] = (),
        par: Parallelism | None = None,
        config: Config | None = None,
        outputs: Outputs | None = None,
    ) -> Spec:
        """Declare the component, with the same arguments as in streamparse."""
        found = _stock_class(full_class_name)
        return _stock(cls, found, list(map(str, args_list)), name, None, par, config, outputs)


class JavaBolt(Declared):
    """One of the Java bolts that Squall has its own version of."""

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        serialized_java: bytes | None = None,
        full_class_name: str | None = None,
        args_list: Sequence[str] = (),
        inputs: Inputs | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
        outputs: Outputs | None = None,
    ) -> Spec:
        """Declare the component, with the same arguments as in streamparse."""
        found = _stock_class(full_class_name)
        return _stock(cls, found, list(map(str, args_list)), name, inputs, par, config, outputs)


class DRPCSpout(Declared):
    """Emits `args` and `return_info` for each request."""

    @classmethod
    def spec(cls, function: str, name: str | None = None, par: Parallelism | None = None) -> Spec:
        """Declare the spout for the DRPC function called `function`."""
        return _stock(cls, stock.DRPC_SPOUT, [function], name, None, par)


class ReturnResults(Declared):
    """Sends a DRPC request's result back to its caller."""

    @classmethod
    def spec(cls, inputs: Inputs, name: str | None = None, par: Parallelism | None = None) -> Spec:
        """Its inputs are a result and the request's `return_info`."""
        return _stock(cls, stock.RETURN_RESULTS, [], name, inputs, par)


class PrepareRequest(Declared):
    """Gives a request an id, and emits `request` and `args`."""

    @classmethod
    def spec(cls, inputs: Inputs, name: str | None = None, par: Parallelism | None = None) -> Spec:
        """Its input is a `DRPCSpout`."""
        return _stock(cls, stock.PREPARE_REQUEST, [], name, inputs, par)


class JoinResult(Declared):
    """Joins a request's result with its `return_info`."""

    @classmethod
    def spec(
        cls, prepare: Spec, inputs: Inputs, name: str | None = None, par: Parallelism | None = None
    ) -> Spec:
        """Its inputs are `prepare["ret"]` and the results, both grouped by the request."""
        return _stock(cls, stock.JOIN_RESULT, [prepare], name, inputs, par)
