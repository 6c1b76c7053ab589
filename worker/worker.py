"""The worker's turn: wait, read, settle the acks, write, report."""

import faulthandler
import logging
import signal
import socket
import time
from itertools import count

from squall.cluster.platform import cpu_secs
from squall.cluster.protocol.messages import Replaced, Report, WorkerSpec
from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.keys import ClusterSettings, parse
from squall.cluster.store.records import RELEASE
from squall.multilang.task import Task
from squall.stream.errors import SquallError
from squall.stream.timing import NEVER
from squall.worker import watch
from squall.worker.child.coalesce import coalesce
from squall.worker.child.work_time import WorkTime
from squall.worker.loop import Loop
from squall.worker.net.control import Control
from squall.worker.task_set import TaskSet

log = logging.getLogger(__name__)

_PULSE_SECS = 1.0
_RUNNING = True, None, False, 0  # all tasks are ready, and there is nothing else to report at once
_STREAMING_SECS = 0.001  # input that comes sooner than this is worth coalescing
_NO_WAIT_SECS = 0.0001  # input that comes sooner than this was there already
_LONGEST_PATIENCE_SECS = 10.0  # with a supervisor that does not read its reports


def serve(listener: socket.socket, tethered: bool) -> None:
    """A `tethered` worker ends with its supervisor; any other waits to be adopted."""
    loop = Loop()
    control = Control(listener, loop)
    while control.spec is None:
        loop.dispatch(loop.wait(NEVER), time.monotonic())
        if control.spec is None and not control.connected:
            return
    # Nimbus cannot see an upgrade under a running supervisor, and one of 0.1 knows no releases.
    if (release := control.spec.deployment.release) != RELEASE:
        raise SquallError(
            f"The topology runs on Squall {release}, and this host now has {RELEASE}. "
            "Upgrade every Nimbus before the supervisors, and restart each upgraded supervisor."
        )
    Worker(control.spec, control, loop, tethered).run()


class Worker:
    def __init__(self, spec: WorkerSpec, control: Control, loop: Loop, tethered: bool) -> None:
        self._control = control
        self._loop = loop
        self._tethered = tethered
        self._stopping = False
        self._started_at = time.time()
        self._report_numbers = count()
        self._reported: object = None
        self._work_times: dict[int, WorkTime] = {}
        self._task_set = TaskSet(spec, loop, self._on_replaced)
        timeout = parse(ClusterSettings, parse_json_conf(spec.cluster_conf)).supervisor_timeout
        self._patience_secs = min(_LONGEST_PATIENCE_SECS, timeout / 4)
        loop.on_signal(signal.SIGCHLD, self._task_set.reap)
        loop.on_signal(signal.SIGTERM, self._stop)
        loop.on_signal(signal.SIGINT, self._stop)
        loop.on_signal(signal.SIGUSR1, lambda _: self._task_set.dump())
        loop.on_signal(signal.SIGUSR2, lambda _: self._task_set.dump_heap())
        faulthandler.register(signal.SIGUSR1, chain=True)  # works even if the loop is stuck

    def run(self) -> None:
        task_set, control, loop = self._task_set, self._control, self._loop
        self._follow(task_set.spec, time.monotonic())
        pulse_at = wake_at = 0.0
        now, exchange = time.monotonic(), self._tasks[0].exchange
        while not self._stopping or task_set.leaving:
            before = time.monotonic()
            ready = loop.wait(min(wake_at, pulse_at) - before)
            last_turn, now = now, time.monotonic()
            exchange.unwatched_secs = now - last_turn if now - before < _NO_WAIT_SECS else 0.0
            loop.dispatch(ready, now)
            exchange.unwatched_secs = 0.0
            if self._tethered and not control.connected:
                self._stop(now)
            if control.spec and control.spec is not task_set.spec and not self._stopping:
                self._follow(control.spec, now)
            if now >= pulse_at:
                pulse_at = (now // _PULSE_SECS + 1) * _PULSE_SECS
                self._pulse(now)
            wake_at = task_set.pump(now)
            self._report_changes(now)
            if ready and now - before < _STREAMING_SECS:
                drivers = [runner.driver for runner in task_set.runners.values() if runner.driver]
                wake_at = min(wake_at, coalesce(drivers, loop))

    @property
    def _tasks(self) -> list[Task]:
        return [runner.task for runner in self._task_set.runners.values()]

    def _follow(self, spec: WorkerSpec, now: float) -> None:
        self._task_set.follow(spec, now)
        watch.set_taps(self._tasks, spec.taps)
        self._reported = None

    def _pulse(self, now: float) -> None:
        self._task_set.pulse(now)
        self._reported = None
        if not (self._tethered or self._stopping):
            self._control.keep_in_touch(self._patience_secs, now)

    def _report_changes(self, now: float) -> None:
        """Report once a second, and at once when the worker has started, drained or finished."""
        spec, runners = self._task_set.spec, self._task_set.runners
        may_end = spec.deployment.draining or spec.deployment.program.settings.until_done
        settled = self._reported == _RUNNING and not may_end
        if self._stopping or settled:
            return
        ready = self._task_set.ready()
        drained = self._task_set.drained()
        progress, declarations = self._task_set.checkpoints(now), self._task_set.declarations()
        is_finished = bool(progress and progress.is_finished)
        status = (len(ready) == len(runners), drained, is_finished, len(declarations))
        if status == self._reported:
            return
        self._reported, tasks = status, self._tasks
        drivers = {task: each.driver for task, each in runners.items() if each.driver}
        cpu = {task: cpu_secs(each.child.pid) for task, each in drivers.items()}
        self._settle_work_times(cpu)
        self._control.send(
            Report(
                topology_id=spec.deployment.id,
                epoch=spec.deployment.assignment.epoch,
                slot=spec.slot,
                started_at=self._started_at,
                number=next(self._report_numbers),
                crash=self._task_set.crash(),
                counters={task.id: task.counters for task in tasks},
                ready=ready,
                errors=self._task_set.errors(),
                queued=self._task_set.queued(),
                metrics={task.id: watch.numbers(task.metrics) for task in tasks if task.metrics},
                timed_out={task.id: task.timed_out for task in tasks if task.timed_out},
                samples=watch.take_samples(tasks),
                drained=drained,
                checkpoints=progress and watch.without_secrets(progress),
                declarations=declarations,
                cpu_secs=cpu,
                uncounted_secs={t: each.session.uncounted_secs(now) for t, each in drivers.items()},
                paths={t: r.driver.path for t, r in runners.items() if r.driver and r.driver.path},
            )
        )

    def _settle_work_times(self, cpu: dict[int, tuple[float, float]]) -> None:
        runners = self._task_set.runners
        self._work_times = {task: self._work_times.get(task) or WorkTime() for task in runners}
        for task, runner in runners.items():
            self._work_times[task].settle(runner.task.counters, sum(cpu.get(task, ())))

    def _on_replaced(self, now: float) -> None:
        if not self._stopping:
            log.warning("A peer runs a newer assignment, which does not have this worker")
            self._control.send(Replaced())
            self._stop(now)

    def _stop(self, now: float) -> None:
        self._stopping = True
        self._task_set.stop_tasks(set(self._task_set.runners), now)
