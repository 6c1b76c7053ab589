"""The tasks that this worker runs, and what their children and peers exchange."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from squall.checkpoints.agent import Agent
from squall.checkpoints.messages import Progress
from squall.checkpoints.plan import Declaration
from squall.cluster.host.processes import LOG_LEVELS
from squall.cluster.protocol.messages import ERRORS_KEPT, ComponentError, WorkerSpec
from squall.cluster.settings.conf import checkpoint_plan, layered, restarting_in
from squall.cluster.settings.keys import ClusterSettings, parse
from squall.cluster.store.records import ROOT_LOGGER, Assignment, Status
from squall.stream.counters import Counters, new_counters
from squall.stream.exchange import Exchange
from squall.stream.layout import components_by_task
from squall.stream.resizing import renumbered
from squall.stream.timing import NEVER
from squall.worker.changes import need_no_drain, outdated_jvms
from squall.worker.child.memory import ProcessTable
from squall.worker.child.runner import Runner
from squall.worker.java.jvm import JavaRunner, Jvm
from squall.worker.loop import Loop
from squall.worker.net.drpc_connections import DrpcConnections
from squall.worker.stock.runner import StockRunner
from squall.worker.tasks import (
    drpc_servers,
    largest_tuple,
    launch_of,
    new_runner,
    new_storage,
    new_task,
    remove_old_logs,
    topology_settings,
    write_credentials,
)

if TYPE_CHECKING:
    from squall.worker.net.transport import Transport

log = logging.getLogger(__name__)

AnyRunner = Runner | StockRunner | JavaRunner


class TaskSet:
    """Follows the assignment, and gives each task its turn."""

    def __init__(self, spec: WorkerSpec, loop: Loop, on_replaced: Callable[[float], None]) -> None:
        self.spec = spec
        self.runners: dict[int, AnyRunner] = {}
        self.leaving: list[AnyRunner] = []  # being stopped
        self._loop = loop
        self._on_replaced = on_replaced
        self._topology = spec.deployment.program.topology
        self._components = components_by_task(spec.deployment.program.executors)
        self._exchange = Exchange(self._topology, self._components, self._warn)
        self._transport: Transport | None = None
        plan = checkpoint_plan(self._topology, self._components, topology_settings(spec))
        self._agent = Agent(plan, self._exchange, time.time) if plan else None
        self._storage = new_storage(spec, plan, loop, self._agent) if plan and self._agent else None
        self._jvm = Jvm(spec, self._exchange, loop) if spec.deployment.program.java else None
        self._credentials: dict[str, str] = {}  # as written
        self._undrained: set[str] = set()  # the components that may hold tuples through a change
        self._drpc = DrpcConnections(
            loop, parse(ClusterSettings, layered(spec.cluster_conf)).tls_path
        )

    def follow(self, spec: WorkerSpec, now: float) -> None:
        """Take up the first spec, or a later one for the same program."""
        before, after = self.spec.deployment, spec.deployment
        first = not self.runners
        self.spec = spec
        if first:
            self._write_credentials()
        else:
            self._renew_credentials()
        if first or before.assignment != after.assignment:
            self._assign(before.assignment, now)
        if self._jvm:
            self._jvm.follow(spec)
        self._drpc.use(drpc_servers(spec))
        if self._agent:
            self._agent.may_run = after.trial is None
        self._undrained = need_no_drain(after)
        sampling = after.controls.sampling
        for task_id, runner in self.runners.items():
            runner.journal.file.scrubber.learn({"credentials": after.controls.credentials})
            task = runner.task
            task.draining = after.draining
            task.drains_trees = self._components[task_id] not in self._undrained
            if task.checkpoints:
                task.checkpoints.is_draining = after.draining
            task.active = after.status is Status.ACTIVE and not after.draining
            task.flowing = task.active and after.trial is None
            task.sample(sampling.get(self._components[task_id], sampling.get("", 0)) / 100)
        self._set_log_levels()

    def _write_credentials(self) -> None:
        credentials = self.spec.deployment.controls.credentials
        write_credentials(credentials)
        self._credentials = credentials

    def _renew_credentials(self) -> None:
        """On a full disk the old ones stay, until a later pulse finds room."""
        if self._credentials != self.spec.deployment.controls.credentials:
            try:
                self._write_credentials()
            except OSError as error:
                for task in self.runners:
                    self._warn(task, f"Cannot write the new credentials ({error.strerror})")

    def _set_log_levels(self) -> None:
        levels = self.spec.deployment.controls.current_log_levels(time.time())
        for task, runner in self.runners.items():
            chosen = levels.get(self._components[task]) or levels.get(ROOT_LOGGER)
            runner.journal.threshold = LOG_LEVELS[chosen.level if chosen else "ALL"]

    def _assign(self, before: Assignment, now: float) -> None:
        """Start and stop tasks to match the assignment. Those that stay keep their child."""
        deployment, old = self.spec.deployment, self._components
        assignment, me = deployment.assignment, deployment.slots.index(self.spec.slot)
        components = self._components = components_by_task(deployment.program.executors)
        workers = {
            task: index
            for index, placement in enumerate(assignment.workers)
            for task in components_by_task(placement.executors)
        }
        local = {task for task, index in workers.items() if index == me}
        log.info("Running tasks %s of %s", sorted(local), deployment.id)
        counters = {task: each.task.counters for task, each in self.runners.items()}
        resized = renumbered(old, components)
        outdated = restarting_in(self._topology, resized)
        # The JVM restarts its own tasks, and only if it must.
        outdated -= {e.id for e in self._topology.components if e.in_jvm} - resized
        self.stop_tasks({t for t in self.runners if t not in local or old[t] in outdated}, now)
        self._exchange.assign(workers, me, now, assignment.epoch, deployment.slots, components)
        if self._agent:
            plan = replace(self._agent.plan, components=components)
            self._agent.assign(len(deployment.slots), me, assignment.epoch, plan)
        self._add_tasks(local, counters)
        if self._jvm:
            jvms = outdated_jvms(self._topology, before, assignment)
            self._exchange.fail_upstream_of(set().union(*jvms.values()))
            self._jvm.assign(local, self.spec.slot in jvms, now)
        if components != old:
            remove_old_logs(self.spec, components)
        if len(deployment.slots) > 1 and self._transport is None:
            from squall.worker.net.transport import (
                Transport,  # a lone worker is spared nng's threads
            )

            self._transport = Transport(
                self.spec, self._exchange, largest_tuple(self.spec), self._loop, self._on_replaced
            )
        if self._transport:
            self._transport.connect(deployment)

    def _add_tasks(self, local: set[int], counters: dict[int, Counters]) -> None:
        """A task that restarts here goes on with its `counters`, as Nimbus adds up their growth."""
        rank = {name: index for index, name in enumerate(self._topology.downstream_first())}
        staying = self.runners
        self.runners = {
            task: staying.get(task) or self._new_runner(task, counters.get(task, new_counters()))
            for task in sorted(local, key=lambda task: (rank[self._components[task]], task))
        }
        for runner in self.runners.values():
            runner.task.connect(self._topology, self._components, local)
        for runner in staying.values():
            runner.journal.crash = None  # or Nimbus would take it for a crash of this assignment
            if isinstance(runner, Runner):
                runner.use(launch_of(self.spec, runner.task))

    def _new_runner(self, task_id: int, counters: Counters) -> AnyRunner:
        task, journal = new_task(
            self.spec, task_id, self._components, self._exchange, self._agent, counters
        )
        if self._jvm and self._topology.component(self._components[task_id]).in_jvm:
            return JavaRunner(task, journal, self._jvm)
        return new_runner(self.spec, task, journal, self._loop, self._drpc.servers)

    def stop_tasks(self, tasks: set[int], now: float) -> None:
        for task in tasks:
            self.leaving.append(self.runners.pop(task))
            self.leaving[-1].stop(now)
            if self._agent:
                self._agent.remove_task(task)

    def pump(self, now: float) -> float:
        """Do what is due, and return when to call again if nothing else happens."""
        exchange = self._exchange
        exchange.settle()
        delivered = exchange.delivered
        self._pump_agent(now)
        wake_at = min(self._pump_runners(now), self._pump_agent(now))
        if self._transport and self._transport.flush(now):
            wake_at = min(wake_at, self._pump_runners(now))
        wake_at = min(wake_at, self._drpc.flush(now), self._jvm.pump(now) if self._jvm else NEVER)
        for runner in self.runners.values():
            runner.task.time_blocking(now)
        # Tasks without a child emit and ack in their turn, and no input will tell us of that.
        return now if exchange.updates or exchange.delivered != delivered else wake_at

    def _pump_agent(self, now: float) -> float:
        if not (self._agent and self._storage and self.runners):
            return NEVER
        has_moved = self._agent.pump(now)
        self._storage.send(self._agent.storage_requests)
        return now if has_moved else self._agent.wake_at

    def _pump_runners(self, now: float) -> float:
        """Go downstream first, because feeding a bolt may unblock the tasks that send to it."""
        if self.leaving:
            self.leaving = [runner for runner in self.leaving if not runner.close_if_stopped()]
        runners = [*self.runners.values()]
        if self.leaving:
            runners = [each for each in runners if not self._awaits_predecessor(each)]
        return min([each.pump(now) for each in [*runners, *self.leaving]] or [NEVER])

    def _awaits_predecessor(self, runner: AnyRunner) -> bool:
        """A child may save or release something as it closes, which its successor then needs.

        With a role in checkpoints it has no such need.
        """
        own = runner.task.checkpoints
        if not isinstance(runner, Runner) or runner.driver or (own and own.role.takes_part):
            return False
        leaving = {each.task.components[each.task.id] for each in self.leaving}
        return self._components[runner.task.id] in leaving

    def pulse(self, now: float) -> None:
        """Call once a second."""
        self._exchange.pulse(now)
        for runner in self.runners.values():
            runner.pulse(now)
            runner.task.balance_shuffles()
        if self._jvm:
            self._jvm.pulse(now)
        self._limit_memory()
        if self._agent and self.runners:
            self._agent.pulse(now)
        self._renew_credentials()
        self._set_log_levels()
        if self._transport:
            self._transport.pulse()

    def _limit_memory(self) -> None:
        processes = None
        for runner in self.runners.values():
            if runner.driver and (megabytes := runner.task.settings.max_memory_mb):
                processes = processes or ProcessTable()
                runner.driver.limit_memory(megabytes, processes)

    def reap(self, now: float) -> None:
        for runner in [*self.runners.values(), *self.leaving]:
            runner.reap(now)
        if self._storage:
            self._storage.reap(now)
        if self._jvm:
            self._jvm.reap(now)

    def ready(self) -> frozenset[int]:
        """The tasks that have started, and have restored their state."""
        ready = frozenset(task for task, runner in self.runners.items() if runner.ready)
        if (agent := self._agent) and not agent.has_restored and len(ready) == len(self.runners):
            return frozenset(task for task in ready if not agent.participants[task].role.takes_part)
        return ready

    def crash(self) -> str | None:
        crashes = [each.journal.crash for each in self.runners.values()]
        return next(filter(None, [self._agent.refusal if self._agent else None, *crashes]), None)

    def declarations(self) -> dict[str, Declaration]:
        tasks = [each.task for each in self.runners.values()]
        return {self._components[each.id]: each.declaration for each in tasks if each.declaration}

    def checkpoints(self, now: float) -> Progress | None:
        return self._agent.progress(now) if self._agent else None

    def drained(self) -> dict[int, tuple[int, int]] | None:
        if (
            self._agent
            and self._storage
            and (self._storage.unanswered or not self._agent.is_settled)
        ):
            return None
        if not all(map(self._has_drained, self.runners.values())) or self._exchange.queued:
            return None
        return {index: (link.sent, link.received) for index, link in self._exchange.links.items()}

    def _has_drained(self, runner: AnyRunner) -> bool:
        """A spout must always have stopped, whatever becomes of its trees."""
        name = self._components[runner.task.id]
        is_excused = name in self._undrained and self._topology.component(name).role == "bolt"
        return is_excused or runner.drained

    def errors(self) -> tuple[ComponentError, ...]:
        by_component: dict[str, list[ComponentError]] = {}
        for task, runner in self.runners.items():
            by_component.setdefault(self._components[task], []).extend(runner.journal.errors)
        return tuple(
            error for errors in by_component.values() for error in sorted(errors)[-ERRORS_KEPT:]
        )

    def queued(self) -> dict[int, int]:
        """The tuples that wait for each task, if any do."""
        counts = {task: self._exchange.queues[task].count for task in self.runners}
        for task, status in self._jvm.host.statuses.items() if self._jvm and self._jvm.host else ():
            if task in counts:
                counts[task] += status.queued
        return {task: count for task, count in counts.items() if count}

    def dump(self) -> None:
        log.info("Dump:\n%s", self._describe())
        if self._jvm:
            self._jvm.dump_threads()

    def dump_heap(self) -> None:
        if self._jvm:
            self._jvm.dump_heap()

    def _describe(self) -> str:
        return "\n".join(
            f"Task {task} of [{self._components[task]}]: {runner.describe()}; "
            f"{self._exchange.queues[task].count} tuples queued"
            for task, runner in sorted(self.runners.items())
        )

    def _warn(self, task: int, text: str) -> None:
        if runner := self.runners.get(task):
            runner.journal.warn(text)
