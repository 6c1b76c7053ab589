"""Specs for components that are not Python classes."""

from collections.abc import Sequence
from typing import Any

from squall.sdk.specs import Config, Declared, Inputs, JavaCode, Parallelism, Spec, Stream, mistake
from squall.stream import stock
from squall.stream.topology import Role, stock_streams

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


def _java(
    kind: type[Declared],
    role: Role,
    code: JavaCode,
    name: str | None,
    inputs: Inputs | None,
    par: Parallelism | None,
    config: Config | None,
    outputs: Outputs | None,
) -> Spec:
    if not (code.serialized or code.class_name):
        raise mistake("a Java component needs a full_class_name, or serialized_java")
    own = None if code.serialized else stock.without_package(code.class_name or "")
    if own in stock.SIGNATURES:
        return _stock(kind, own, list(map(str, code.arguments)), name, inputs, par, config, outputs)
    if wrong := [each for each in code.arguments if not _is_java_argument(each)]:
        raise mistake(f"args_list takes strings, numbers, booleans and bytes, not {wrong[0]!r}")
    argv = [code.class_name or "serialized_java"]
    return Spec(kind, role, name, inputs, par, config, outputs=outputs, argv=argv, java=code)


def _is_java_argument(value: object) -> bool:
    if type(value) is int:
        return -(2**63) <= value < 2**63
    return type(value) in (str, bytes, bool, float)


class JavaSpout(Declared):
    """A [Java spout](java.md#in-a-python-topology), from the jar that `--jar` names."""

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        serialized_java: bytes | None = None,
        full_class_name: str | None = None,
        args_list: Sequence[Any] = (),
        par: Parallelism | None = None,
        config: Config | None = None,
        outputs: Outputs | None = None,
    ) -> Spec:
        """Declare the component, with the same arguments as in streamparse."""
        code = JavaCode(serialized_java, full_class_name, list(args_list))
        return _java(cls, "spout", code, name, None, par, config, outputs)


class JavaBolt(Declared):
    """A Java bolt, likewise."""

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        serialized_java: bytes | None = None,
        full_class_name: str | None = None,
        args_list: Sequence[Any] = (),
        inputs: Inputs | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
        outputs: Outputs | None = None,
    ) -> Spec:
        """Declare the component, with the same arguments as in streamparse."""
        code = JavaCode(serialized_java, full_class_name, list(args_list))
        return _java(cls, "bolt", code, name, inputs, par, config, outputs)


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
