"""The worker's turn: wait, read, settle the acks, write."""

import logging
import signal
import socket
import time
from typing import TYPE_CHECKING

from squall.cluster.messages import ERRORS_KEPT, ComponentError, Report, WorkerSpec
from squall.cluster.settings import TopologySettings, parse
from squall.cluster.state import Status
from squall.multilang.session import NEVER
from squall.stream.exchange import Exchange
from squall.stream.layout import components_by_task
from squall.worker.control import Control
from squall.worker.loop import Loop
from squall.worker.runner import Runner
from squall.worker.tasks import component_conf, new_runner

if TYPE_CHECKING:
    from squall.worker.transport import Transport

log = logging.getLogger(__name__)

_PULSE_SECS = 1.0
# While some child has plenty to do, waking for each message only takes the processor from it.
_LONGEST_GATHER_SECS, _SHORTEST_GATHER_SECS = 0.002, 0.0002
_GATHER_PER_BACKLOG_SEC = 0.25
_STREAMING_SECS = 0.001  # input that comes sooner than this is worth gathering


class Worker:
    def __init__(self, listener: socket.socket, tethered: bool) -> None:
        """A `tethered` worker ends with its supervisor; any other waits to be adopted."""
        self._loop = Loop()
        self._tethered = tethered
        self._stopping = False
        self._started_at = time.time()
        self._control = Control(listener, self._loop, self._on_supervisor_lost)
        self._runners: dict[int, Runner] = {}
        self._leaving: list[Runner] = []  # being stopped
        self._transport: Transport | None = None
        self._reported: object = None
        self._loop.on_signal(signal.SIGCHLD, self._on_child_exit)
        self._loop.on_signal(signal.SIGTERM, self._stop)
        self._loop.on_signal(signal.SIGINT, self._stop)

    def run(self) -> None:
        while self._control.spec is None:
            self._loop.dispatch(self._loop.wait(NEVER), time.monotonic())
            if self._stopping:
                return
        self._spec = self._control.spec
        self._components = components_by_task(self._spec.deployment.executors)
        self._exchange = Exchange(self._spec.deployment.topology, self._components, self._warn)
        self._assign(time.monotonic())
        self._apply_status()
        pulse_at = wake_at = 0.0
        while not self._stopping or self._leaving:
            before = time.monotonic()
            ready = self._loop.wait(min(wake_at, pulse_at) - before)
            now = time.monotonic()
            self._loop.dispatch(ready, now)
            if self._control.spec is not self._spec and not self._stopping:
                self._change(self._control.spec, now)
            if now >= pulse_at:
                pulse_at = (now // _PULSE_SECS + 1) * _PULSE_SECS
                self._pulse(now)
            wake_at = self._pump(now)
            self._report_news()
            if ready and now - before < _STREAMING_SECS:
                wake_at = min(wake_at, self._gather(time.monotonic()))

    def _change(self, spec: WorkerSpec, now: float) -> None:
        moved = spec.deployment.assignment != self._spec.deployment.assignment
        self._spec = spec
        if moved:
            self._assign(now)
        self._apply_status()

    def _apply_status(self) -> None:
        status = self._spec.deployment.status
        self._draining = status is Status.KILLED
        self._reported = None
        for runner in self._runners.values():
            runner.task.active = status is Status.ACTIVE
            runner.task.draining = self._draining

    def _assign(self, now: float) -> None:
        """Take up the spec's assignment. Tasks that stay keep their child."""
        deployment = self._spec.deployment
        placements = deployment.assignment.workers
        me = [each.slot for each in placements].index(self._spec.slot)
        workers = {
            task: index
            for index, placement in enumerate(placements)
            for task in components_by_task(placement.executors)
        }
        local = {task for task, index in workers.items() if index == me}
        log.info("Running tasks %s of %s", sorted(local), deployment.id)
        self._dismiss(self._runners.keys() - local, now)
        self._exchange.assign(workers, me, now)
        for task in sorted(local - self._runners.keys()):
            self._runners[task] = new_runner(
                self._spec, task, self._components, self._exchange, self._loop
            )
        order = deployment.topology.downstream_first()
        self._runners = dict(
            sorted(self._runners.items(), key=lambda each: order.index(self._components[each[0]]))
        )
        for runner in self._runners.values():
            runner.task.router.connect(deployment.topology, self._components, local)
        if len(placements) > 1 and self._transport is None:
            self._transport = self._listen()
        if self._transport:
            self._transport.connect(deployment, me)

    def _listen(self) -> "Transport":
        from squall.worker.transport import Transport  # a lone worker is spared nng's threads

        largest = max(
            parse(TopologySettings, component_conf(self._spec, each)).max_tuple_bytes
            for each in self._spec.deployment.topology.components
        )
        return Transport(self._spec.slot, self._exchange, largest, self._loop)

    def _pump(self, now: float) -> float:
        self._exchange.settle()
        wake_at = self._pump_runners(now)
        if self._transport and self._transport.flush():
            wake_at = self._pump_runners(now)
        return wake_at

    def _pump_runners(self, now: float) -> float:
        """Downstream first, because feeding a bolt may unblock the tasks that send to it."""
        if self._leaving:
            self._leaving = [runner for runner in self._leaving if not runner.close_if_stopped()]
        return min(
            [each.pump(now) for each in [*self._runners.values(), *self._leaving]] or [NEVER]
        )

    def _gather(self, now: float) -> float:
        """Leave busy children alone for a moment, and serve only those that wait for us.

        Returns when the next full turn is due because of that.
        """
        runs = [runner.run for runner in self._runners.values() if runner.run]
        longest = max([run.session.backlog_secs for run in runs] or [0.0])
        seconds = min(_LONGEST_GATHER_SECS, longest * _GATHER_PER_BACKLOG_SEC)
        if seconds < _SHORTEST_GATHER_SECS:
            return NEVER
        waiting = [run for run in runs if run.needs_turns]
        if not waiting:
            time.sleep(seconds)
            return NEVER
        end = now + seconds
        descriptors = [run.child.stdout for run in waiting]
        while now < end and (ready := self._loop.wait_for(descriptors, end - now)):
            now = time.monotonic()
            self._loop.dispatch(ready, now)
            for run in waiting:
                run.pump(now)
            if not all(run.needs_turns for run in waiting):
                break
        return now

    def _pulse(self, now: float) -> None:
        for runner in self._runners.values():
            runner.pulse(now)
        self._exchange.pulse(now)
        self._reported = None

    def _report_news(self) -> None:
        """Report once a second, and at once when the worker has started or drained."""
        settled = self._reported == (True, None) and not self._draining
        if self._stopping or settled:
            return
        ready = frozenset(task for task, runner in self._runners.items() if runner.ready)
        drained = self._drained()
        news = (len(ready) == len(self._runners), drained)
        if news == self._reported:
            return
        deployment = self._spec.deployment
        report = Report(
            topology_id=deployment.id,
            epoch=deployment.assignment.epoch,
            slot=self._spec.slot,
            started_at=self._started_at,
            counters={task: runner.task.counters for task, runner in self._runners.items()},
            ready=ready,
            errors=self._errors(),
            drained=drained,
        )
        self._control.report(report)
        self._reported = news

    def _drained(self) -> dict[int, tuple[int, int]] | None:
        if not all(runner.drained for runner in self._runners.values()) or self._exchange.queued:
            return None
        return {index: (link.sent, link.received) for index, link in self._exchange.links.items()}

    def _errors(self) -> tuple[ComponentError, ...]:
        by_component: dict[str, list[ComponentError]] = {}
        for task, runner in self._runners.items():
            by_component.setdefault(self._components[task], []).extend(runner.journal.errors)
        return tuple(
            error for errors in by_component.values() for error in sorted(errors)[-ERRORS_KEPT:]
        )

    def _warn(self, task: int, text: str) -> None:
        if runner := self._runners.get(task):
            runner.journal.warn(text)

    def _on_child_exit(self, now: float) -> None:
        for runner in [*self._runners.values(), *self._leaving]:
            runner.reap(now)

    def _on_supervisor_lost(self, now: float) -> None:
        if self._tethered or self._control.spec is None:
            self._stop(now)

    def _stop(self, now: float) -> None:
        self._stopping = True
        self._dismiss(set(self._runners), now)

    def _dismiss(self, tasks: set[int], now: float) -> None:
        for task in tasks:
            self._leaving.append(self._runners.pop(task))
            self._leaving[-1].stop(now)
