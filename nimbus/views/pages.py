"""The page infos: a topology's counters, summed by component, stream, executor and window."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from squall.nimbus.stats.topology import ALL_TIME, WINDOWS
from squall.nimbus.views import resources, summaries
from squall.nimbus.views.summaries import View
from squall.stream.counters import Counters, Metric, is_system, new_counters
from squall.stream.errors import SquallError
from squall.stream.layout import Executor
from squall.stream.topology import Component
from squall.thrift.idl import storm


def _window(asked: str | None) -> str:
    """The shortest of Storm's windows that covers `asked`. Some tools ask for other lengths."""
    if not asked or asked == ALL_TIME:
        return ALL_TIME
    if not asked.isdecimal():
        raise SquallError(f"A window is a number of seconds or {ALL_TIME}, not {asked}")
    return next(name for name, seconds in WINDOWS.items() if seconds >= float(asked))


def _counters(view: View, executors: Iterable[Executor], window: str, system: bool) -> Counters:
    tasks = [task for executor in executors for task in executor.tasks]
    counters = view.stats.counters(tasks, window, view.now)
    for key in [key for key in counters if not system and is_system(key)]:
        del counters[key]
    return counters


def _total(counters: Counters, metric: Metric) -> float:
    return sum(value for key, value in counters.items() if key[0] == metric)


def _millis(counters: Counters, seconds: Metric, per: Metric) -> float:
    return 1000 * _total(counters, seconds) / (_total(counters, per) or 1)


def _aggregate(
    view: View, component: Component, counters: Counters, executors: list[Executor]
) -> Any:
    tasks = [task for executor in executors for task in executor.tasks]
    common = storm.CommonAggregateStats(
        num_executors=len(executors),
        num_tasks=len(tasks),
        emitted=int(_total(counters, "emitted")),
        transferred=int(_total(counters, "transferred")),
        acked=int(_total(counters, "acked")),
        failed=int(_total(counters, "failed")),
    )
    latency = _millis(counters, "ack_secs", "acked")
    if component.role == "spout":
        specific = storm.SpecificAggregateStats(spout=storm.SpoutAggregateStats(latency))
    else:
        bolt = storm.BoltAggregateStats(
            execute_latency_ms=_millis(counters, "execute_secs", "executed"),
            process_latency_ms=latency,
            executed=int(_total(counters, "executed")),
            capacity=view.stats.capacity(tasks, view.now),
        )
        specific = storm.SpecificAggregateStats(bolt=bolt)
    return storm.ComponentAggregateStats(_type(component), common, specific)


def _type(component: Component) -> Any:
    return storm.ComponentType.SPOUT if component.role == "spout" else storm.ComponentType.BOLT


def _executors(view: View, component: Component) -> list[Executor]:
    return [each for each in view.deployment.program.executors if each.component == component.id]


def worker_summaries(view: View) -> list[Any]:
    deployment = view.deployment
    return [
        storm.WorkerSummary(
            supervisor_id=worker.slot.supervisor,
            host=worker.slot.host,
            port=worker.slot.port,
            topology_id=deployment.id,
            topology_name=deployment.name,
            num_executors=len(worker.executors),
            component_to_num_tasks=Counter(e.component for e in worker.executors for _ in e.tasks),
            time_secs=int(view.now),
            uptime_secs=uptime,
            owner=deployment.owner,
            **resources.of_worker(deployment.reserved.get(worker.slot, {})),
        )
        for worker, uptime in view.workers()
    ]


def topology_page(view: View, window: str | None, system: bool) -> Any:
    program = view.deployment.program
    by_role: dict[str, dict[str, Any]] = {"spout": {}, "bolt": {}}
    for component in program.topology.components:
        executors = _executors(view, component)
        counters = _counters(view, executors, _window(window), system)
        stats = by_role[component.role][component.id] = _aggregate(
            view, component, counters, executors
        )
        stats.common_stats.resources_map = resources.of_executor(program, component.id)
        stats.last_error = next(iter(summaries.errors(view, component.id)), None)
    spouts = [each for each in program.executors if each.component in by_role["spout"]]
    of_all = {name: _counters(view, program.executors, name, system) for name in WINDOWS}
    of_spouts = {name: _counters(view, spouts, name, system) for name in WINDOWS}

    def totals(windows: dict[str, Counters], metric: Metric) -> dict[str, int]:
        return {name: int(_total(counters, metric)) for name, counters in windows.items()}

    return storm.TopologyPageInfo(
        topology_conf=summaries.shown_conf(program),
        id_to_spout_agg_stats=by_role["spout"],
        id_to_bolt_agg_stats=by_role["bolt"],
        topology_stats=storm.TopologyStats(
            totals(of_all, "emitted"),
            totals(of_all, "transferred"),
            {name: _millis(each, "ack_secs", "acked") for name, each in of_spouts.items()},
            totals(of_spouts, "acked"),
            totals(of_spouts, "failed"),
        ),
        debug_options=summaries.debug_options(view).get(view.deployment.id),
        workers=worker_summaries(view),
        **summaries.common_fields(view),
        **summaries.sizes(view),
        **summaries.guarantee_fields(view),
        **resources.of_page(view.deployment),
    )


def component_page(view: View, name: str, window: str | None, system: bool) -> Any:
    deployment, window = view.deployment, _window(window)
    component = summaries.component_of(deployment, name)
    executors = _executors(view, component)

    def over(own: list[Executor], window: str) -> Any:
        return _aggregate(view, component, _counters(view, own, window, system), own)

    by_stream: dict[tuple[str, str], Counters] = {}
    for key, value in _counters(view, executors, window, system).items():
        by_stream.setdefault(key[1:], new_counters())[key] = value
    streams = {key: _aggregate(view, component, each, []) for key, each in by_stream.items()}
    return storm.ComponentPageInfo(
        component_id=name,
        component_type=_type(component),
        topology_id=deployment.id,
        topology_name=deployment.name,
        topology_status=summaries.common_fields(view)["status"],
        num_executors=len(executors),
        num_tasks=sum(len(each.tasks) for each in executors),
        window_to_stats={each: over(executors, each) for each in WINDOWS},
        gsid_to_input_stats={storm.GlobalStreamId(*k): v for k, v in streams.items() if k[0]},
        sid_to_output_stats={stream: v for (source, stream), v in streams.items() if not source},
        exec_stats=[
            storm.ExecutorAggregateStats(summary, over([executor], window))
            for executor, summary in summaries.executor_summaries(view)
            if executor.component == name
        ],
        errors=summaries.errors(view, name),
        resources_map=resources.of_executor(deployment.program, name),
        debug_options=summaries.debug_options(view).get(name),
    )
