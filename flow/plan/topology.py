"""Compiles a flow to an ordinary topology: a component for each stage, sink and foreign step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import msgspec

from squall import connectors
from squall.checkpoints.plan import ENABLE_KEY, FINDS_POISON_KEY, Declaration, Role
from squall.cluster.platform import usable_cores
from squall.flow.plan import steps
from squall.flow.plan.graph import ANSWER_STREAM, SENDER_FIELD, Edge, Graph
from squall.sdk.foreign import DRPCSpout, ReturnResults
from squall.sdk.options import Feed, OptionError
from squall.sdk.specs import Declared, Grouping, Source, Spec, Stream, checked_config, mistake
from squall.sdk.topology import Topology
from squall.stream.topology import FLOW_TASKS, PYTHON_COMMAND

ORIGIN_KEY = "flow.origin"
_MOST_USUAL_TASKS = 8  # every task is a process, and each sender splits its batches among them
_STAGES: dict[type[steps.Step], tuple[str, Role]] = {
    steps.Foreign: ("stage:StatelessTask", Role.NONE),
    steps.Shuffle: ("stage:StatelessTask", Role.NONE),
    steps.Running: ("running:RunningTask", Role.STATE),
    steps.Serve: ("running:ServingTask", Role.STATE),
    steps.Windows: ("windows:WindowTask", Role.WINDOWS),
    steps.Process: ("process:ProcessTask", Role.STATE),
    steps.Join: ("keyed:KeyedTask", Role.STATE),
    steps.Lookup: ("keyed:KeyedTask", Role.STATE),
}


def topology_of(
    graph: Graph, origin: msgspec.Struct | None, config: Mapping[str, Any], tasks: int | None
) -> type[Topology]:
    """`origin` tells the tasks where to find the flow."""
    compiler = _Compiler(graph, config, tasks or min(usable_cores(), _MOST_USUAL_TASKS))
    conf = {**config, ENABLE_KEY: True, ORIGIN_KEY: msgspec.to_builtins(origin)}
    specs = {f"component{n}": each for n, each in enumerate(compiler.specs())}
    return type("flow", (Topology,), {"config": conf, **specs})


def _key_field(step: steps.Step) -> str:
    """It names the kind of state, so that an update which changes that is refused."""
    keeps_records = isinstance(step, steps.Windows) and not step.keeps_accumulators
    return f"key of {'records to ' * keeps_records}{step.kind}"


class _Compiler:
    def __init__(self, graph: Graph, config: Mapping[str, Any], tasks: int) -> None:
        self._graph, self._config, self._tasks = graph, config, tasks
        self._heads = set(graph.heads())
        self._inputs: defaultdict[steps.Step, dict[Source, Grouping]] = defaultdict(dict)

    def specs(self) -> list[Spec]:
        """A stage may feed only steps that come after its head, so one pass connects them all."""
        found = []
        for step in self._graph.steps:
            for spec in self._specs_of(step):
                spec.where = step.where
                found.append(spec)
        return found

    def _specs_of(self, step: steps.Step) -> list[Spec]:
        name, inputs = self._graph.names[step], self._inputs[step]
        if isinstance(step, steps.Write):
            return [self._sink(step)]
        if source := self._graph.source_of(step):
            return [self._source(step, source)]
        if isinstance(step, steps.Foreign):
            own = copy(step.spec)
            own.name, own.inputs = name, inputs
            if step not in self._heads:
                return [own]
            tasks = own.par if isinstance(own.par, int) else self._tasks
            return [own, self._bolt(step, {own[step.stream]: Grouping.LOCAL_OR_SHUFFLE}, tasks)]
        if isinstance(step, steps.Serve):
            requests = DRPCSpout.spec(step.function_name, f"{name}-requests")
            stage = self._bolt(step, inputs | {requests["default"]: Grouping.fields("args")})
            answers = {stage[ANSWER_STREAM]: Grouping.LOCAL_OR_SHUFFLE}
            return [requests, stage, ReturnResults.spec(answers, f"{name}-results")]
        return [self._bolt(step, inputs)] if step in self._heads else []

    def _source(self, step: steps.Step, source: steps.Source[Any]) -> Spec:
        reader = source.reader()
        conf = self._options(step, reader.spout, reader.options, []) if reader.spout else {}
        would_reorder = not source.keeps_order and self._graph.needs_order(step)
        tasks = (step.tasks or (1 if would_reorder else self._tasks)) if reader.is_parallel else 1
        return self._stage(step, f"sources:{reader.spout or 'Items'}", Role.SOURCE, {}, tasks, conf)

    def _bolt(self, step: steps.Step, inputs: dict[Source, Grouping], tasks: int = 0) -> Spec:
        kind, role = _STAGES[type(step)]
        tasks = step.tasks or tasks or self._tasks
        return self._stage(step, kind, role, inputs, tasks, {FINDS_POISON_KEY: True})

    def _stage(
        self,
        head: steps.Step,
        kind: str,
        role: Role,
        inputs: dict[Source, Grouping],
        tasks: int,
        conf: dict[str, Any],
    ) -> Spec:
        graph, exits = self._graph, self._graph.exits(head)
        outputs = [Stream(["record"], graph.names[each]) for each in graph.fused(head)]
        outputs += [Stream(self._fields(each), graph.stream_to(each)) for each in exits]
        if isinstance(head, steps.Serve):
            outputs = [Stream(["result", "return_info"], ANSWER_STREAM)]
        spec = Spec(
            *(Declared, "spout" if role is Role.SOURCE else "bolt", graph.component_of(head)),
            *(inputs, tasks, conf | Declaration(role).as_conf),
            outputs=outputs,
            argv=(PYTHON_COMMAND, f"{FLOW_TASKS}.{kind}"),
        )
        for edge in exits:
            self._inputs[edge.step][spec[graph.stream_to(edge)]] = _grouping(edge.step)
        return spec

    def _fields(self, edge: Edge) -> Sequence[str]:
        step = edge.step
        if isinstance(step, steps.Write):
            fields = list(self._graph.sink_of(step).writer().fields)
            return [*fields, SENDER_FIELD] if step.tasks else fields
        if isinstance(step, steps.Foreign):
            return step.fields or ["record"]
        return "record", _key_field(step), "data"

    def _sink(self, step: steps.Write) -> Spec:
        kind, options, *_ = self._graph.sink_of(step).writer()
        conf: dict[str, Any] = {}
        if isinstance(kind, str):
            feed = Feed("the flow", "", self._fields(Edge(step, 0)), None)
            conf, kind = self._options(step, kind, options, [feed]), getattr(connectors, kind)
        assert not isinstance(kind, str)
        return Spec(
            kind, "bolt", self._graph.names[step], self._inputs[step], step.tasks or 1, conf
        )

    def _options(
        self, step: steps.Step, kind: str, options: Mapping[str, Any], feeds: list[Feed]
    ) -> dict[str, Any]:
        """A connector's options as a conf, checked now so that an error can name the line.

        An option that is None is left to the topology's conf.
        """
        options_type = getattr(connectors, kind).options_type
        try:
            given = {options_type.conf_key(name): each for name, each in options.items()}
            given = {key: each for key, each in given.items() if each is not None}
            conf = {**self._config, **checked_config(given, step.where)}
            options_type.of(conf).check(feeds, conf)
        except OptionError as error:
            raise mistake(str(error), step.where) from None
        return {key: conf[key] for key in given}


def _grouping(step: steps.Step) -> Grouping:
    if isinstance(step, steps.Keyed):
        return Grouping.fields(_key_field(step))
    if isinstance(step, steps.Foreign) and step.group_by:
        return Grouping.fields(step.group_by)
    if isinstance(step, steps.Write) and step.tasks:
        return Grouping.fields(SENDER_FIELD)
    return Grouping.SHUFFLE
