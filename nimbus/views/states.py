"""Builds a topology's current state, for the UI and the CLI."""

from collections import Counter

from squall.cluster.protocol.questions import ComponentState, Edge, TaskState, TopologyState
from squall.cluster.settings.masking import shown_command
from squall.nimbus.stats.meter import figures, summarize
from squall.nimbus.stats.topology import counted_once, summaries_of, tasks_by_component
from squall.nimbus.views.summaries import View, common_fields, namespace_of
from squall.stream.topology import Component


def topology_state(view: View) -> TopologyState:
    deployment, stats, now = view.deployment, view.stats, view.now
    program, rates = deployment.program, stats.meter.rates(now)
    stalled, timeouts = stats.meter.stalled(now), stats.meter.timeouts(now)
    tasks, summaries = tasks_by_component(program), summaries_of(program, rates, stalled)
    executors = Counter(each.component for each in program.executors)
    slots = {t: w.slot for w in deployment.assignment.workers for e in w.executors for t in e.tasks}
    current = [r for r in stats.meter.reports(now) if r.epoch == deployment.assignment.epoch]
    reports = {report.slot: report for report in current}
    rescales = {each.component: each for each in deployment.decisions if each.before != each.after}

    def task_state(component: Component, task: int) -> TaskState:
        own = summarize([counted_once(component, rates.get(task, {}))], task in stalled)
        slot = slots.get(task)
        report = reports.get(slot) if slot else None
        return TaskState(
            id=task,
            slot=slot,
            running=report is not None and task in report.ready,
            stalled=task in stalled,
            queued=report.queued.get(task, 0) if report else 0,
            restarts=int(sum(n for k, n in stats.totals([task]).items() if k[0] == "restarts")),
            figures=figures(own),
            metrics=report.metrics.get(task, {}) if report else {},
            path=report.paths.get(task) if report else None,
            timed_out=timeouts.get(task, 0.0),
        )

    def component_state(component: Component) -> ComponentState:
        own = [rates.get(task, {}) for task in tasks[component.id]]
        return ComponentState(
            id=component.id,
            role=component.role,
            command=component.stock or shown_command(component.argv),
            function=component.drpc_function,
            streams={name: stream.fields for name, stream in component.streams.items()},
            edges=[
                Edge(each, sum(r.get(("executed", each.component, each.stream), 0) for r in own))
                for each in component.inputs
            ],
            executors=executors[component.id],
            tasks=[task_state(component, task) for task in tasks[component.id]],
            figures=figures(summaries[component.id]),
            totals=stats.totals(tasks[component.id]),
            error=next((error for error, _ in stats.errors(component.id)), None),
            steps={
                name: sum(each.get(("emitted", "", name), 0) for each in own)
                for name in component.steps or ()
            },
            runs_in="jvm" if component.in_jvm else "worker" if component.stock else "process",
            advice=view.advice.get(component.id),
            rescale=rescales.get(component.id),
        )

    components = {each.id: each for each in program.topology.components}
    common = common_fields(view)
    return TopologyState(
        id=deployment.id,
        name=deployment.name,
        owner=deployment.owner,
        status=common["status"],
        uptime=common["uptime_secs"],
        workers=len(deployment.slots),
        workers_wanted=program.workers_wanted,
        message_timeout=program.settings.message_timeout,
        shortage=common["sched_status"],
        rollback_reason=deployment.rollback_reason,
        figures=figures(summaries[None]),
        components=[
            component_state(components[name])
            for name in reversed(program.topology.downstream_first())
        ],
        now=now,
        guarantee=program.guarantee.level.value,
        weakened_by=program.guarantee.weakened_by,
        namespace=namespace_of(deployment) if program.is_checkpointed else None,
        is_job=bool(program.settings.until_done),
        progress=stats.checkpoints(deployment.assignment),
    )
