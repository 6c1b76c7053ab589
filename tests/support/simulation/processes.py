"""A worker, its children and its storage, as `TaskSet`, `Runner` and `StorageProcess` run them."""

import json
from collections import deque
from functools import partial

import msgspec
import pytest

from simulation.events import Pipe
from squall.checkpoints.agent import Agent
from squall.checkpoints.messages import StorageFailed, StorageReply, StorageRequest
from squall.cluster.net.frames import Frames, frame
from squall.cluster.settings.keys import TopologySettings, parse
from squall.cluster.store.records import Endpoint
from squall.multilang.batched.bolt import BatchedBoltSession
from squall.multilang.batched.messages import Request
from squall.multilang.batched.session import setup_for
from squall.multilang.batched.spout import BatchedSpoutSession
from squall.multilang.shell.framing import END
from squall.multilang.shell.handshake import handshake
from squall.multilang.task import Task
from squall.runtime.operator import Source
from squall.runtime.python.batched import batched_task
from squall.state.checkpoints.storage import Storage
from squall.stream.counters import new_counters
from squall.stream.exchange import Exchange
from squall.stream.resizing import renumbered
from squall.stream.router import Router
from squall.stream.timing import NEVER
from squall.worker.stock.catalog import CATALOG
from squall.worker.stock.drpc_servers import Server, Servers


class Segfault(BaseException):
    """A component raises it to end its process without a word."""


def copied(message, kind):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(message), type=kind)


class Child:
    """One process of a task, with its session. Each message either way takes its time."""

    def __init__(self, worker, task):
        program, clock, component = worker.program, worker.clock, task.components[task.id]
        self.task, self.is_alive = task, True
        self.stdin, self.stdout = Pipe(clock), Pipe(clock)
        self._worker, self._clock = worker, clock
        self._requests = Frames(Request)
        self._unread = deque()  # what it has written
        self._arrived = 0  # of those
        self._timer_at = NEVER
        resolve, setup = program.classes.__getitem__, setup_for(task, program.topology)
        operator = resolve(program.topology.component(component).argv[1])().create_operator()
        kind = BatchedSpoutSession if isinstance(operator, Source) else BatchedBoltSession
        self.session = kind(task, setup, clock.now)
        own = self._python_task = batched_task(operator, setup, self._write)
        own.clock = own.wall_clock = clock
        own.state_location = program.location
        own.set_routing(self._take_requests()[1])
        conf = program.conf_of(component)
        opening = handshake(program.topology, task.components, task.id, conf, "")
        own.start(json.loads(opening.removesuffix(END)), resolve, pytest.fail)
        own.announce()
        self._step(None)

    def _take_requests(self):
        data = b"".join(self.session.outgoing)
        self.session.outgoing.clear()
        return self._requests.feed(data) if data else []

    def pump(self, now):
        while self._arrived and not self.task.overflowing:
            self._arrived -= 1
            self.session.receive(self._unread.popleft(), now)
        self.session.pump(now, writable=True)
        for request in self._take_requests():
            self.stdin.send(partial(self._step, request))
        return self.session.wake_at

    def _step(self, request):
        if not self.is_alive:
            return
        try:
            self._python_task.step(request)
        except Segfault:
            self.die("crashed")
            return
        self._python_task.flush()
        if (due_at := self._python_task.timers.due_at) != self._timer_at:
            self._timer_at = due_at
            self._clock.at(due_at, partial(self._step, None))

    def _write(self, results):
        self._unread.append(frame(results))
        self.stdout.send(self._on_arrival)

    def _on_arrival(self):
        if self.is_alive:
            self._arrived += 1
            self._worker.wake()

    def kill(self):
        """It may have acted on a request, and not yet have written its answer."""
        for _ in range(self._clock.chance.randint(0, len(self._unread) - self._arrived)):
            self._unread.pop()
        self.die("was killed")

    def die(self, cause):
        self.end()
        for data in self._unread:
            self.session.receive(data, self._clock.now)
        self.session.close()
        self.task.checkpoints.on_child_exit(cause, self._clock.now)
        self._worker.on_child_exit(self.task)

    def end(self):
        self.is_alive = False
        self._python_task.call_closers()


class StorageProcess:
    def __init__(self, worker):
        self.is_alive = True
        self.stdin, self.stdout = Pipe(worker.clock), Pipe(worker.clock)
        self._worker = worker
        self._storage = Storage(worker.program.setup, worker.clock)

    def send(self, request):
        self._worker.cluster.on_storage_request(self._worker, request)
        self.stdin.send(partial(self._answer, copied(request, StorageRequest)))

    def _answer(self, request):
        if self.is_alive:
            reply = copied(self._storage.answer(request), StorageReply)
            self.stdout.send(partial(self._deliver, reply))
            self._worker.cluster.on_step()

    def _deliver(self, reply):
        if self.is_alive and self._worker.is_alive:
            self._worker.agent.on_storage(reply, self._worker.clock.now)
            self._worker.wake()

    def end(self):
        self.is_alive = False
        self._storage.close()


class Worker:
    def __init__(self, cluster, slot, assignment):
        self.cluster, self.slot, self.clock = cluster, slot, cluster.clock
        self.program = program = assignment.program
        self.is_alive = True
        self.exchange = Exchange(program.topology, program.components, lambda task, text: None)
        self.agent = Agent(program.plan, self.exchange, self.clock)
        self.storage = StorageProcess(self)
        self.tasks, self.children, self.stock = {}, {}, {}
        self.servers, self.server = Servers(), Server(Endpoint("localhost", 0))
        self.servers.connected[self.server.endpoint] = self.server
        self._turn_at = NEVER
        self.follow(assignment)
        self.clock.after(self.clock.chance.random(), self._pulse)

    def follow(self, assignment):
        self.assignment, me, program = (
            assignment,
            assignment.slots.index(self.slot),
            assignment.program,
        )
        resized, self.program = renumbered(self.program.components, program.components), program
        local = {task for task, index in assignment.workers.items() if index == me}
        leaving = [t for t, e in self.tasks.items() if t not in local or e.components[t] in resized]
        for task in sorted(leaving):
            self.tasks.pop(task).is_stopping = True
            self.agent.remove_task(task)
            if task in self.stock:
                self.stock.pop(task).close()
            elif task in self.children:
                self.children[task].die("was stopped")
        epoch, slots = assignment.epoch, assignment.slots
        self.exchange.assign(
            assignment.workers, me, self.clock.now, epoch, slots, program.components
        )
        self.agent.assign(len(slots), me, epoch, program.plan)
        for task in sorted(local - self.tasks.keys()):
            self._add_task(task)
        for task in self.tasks.values():
            task.connect(program.topology, program.components, local)
        self.wake()

    def _add_task(self, task_id):
        components, journal = self.program.components, self.cluster.journal
        component = self.program.topology.component(components[task_id])
        settings = parse(TopologySettings, self.program.conf_of(component.id))
        counters = new_counters()
        router = Router(task_id, component, settings.max_tuple_bytes, counters, journal.warn)
        task = self.tasks[task_id] = Task(
            *(task_id, components, settings, self.exchange, router, counters, journal),
            checkpoints=self.agent.add_task(task_id, journal, settings.max_pending),
            active=True,
            flowing=True,
        )
        if component.stock:
            self.stock[task_id] = CATALOG[component.stock](task, component, self.servers)
        else:
            self.clock.after(self.clock.latency(), partial(self._start, task))

    def _start(self, task):
        if self.is_alive and not task.is_stopping:
            self.children[task.id] = Child(self, task)
            self.wake()

    def on_child_exit(self, task):
        del self.children[task.id]
        task.has_crashed = True
        self.clock.after(5 * self.clock.latency(), partial(self._start, task))
        self.wake()

    def receive(self, epoch, sender, envelope):
        if self.is_alive and sender in (slots := self.assignment.slots):
            self.exchange.receive(slots.index(sender), envelope, self.clock.now, epoch)
            self.wake()

    def wake(self, time=0.0):
        if (time := max(time, self.clock.now + 0.001)) < self._turn_at:
            self._turn_at = time
            self.clock.at(time, partial(self._turn, time))

    def _turn(self, now):
        if not self.is_alive or now != self._turn_at:
            return
        self._turn_at, exchange = NEVER, self.exchange
        exchange.settle()
        delivered = exchange.delivered
        self._pump_agent(now)
        wake_at = min(self._pump_tasks(now), self._pump_agent(now))
        if self._flush():
            wake_at = min(wake_at, self._pump_tasks(now))
        self.wake(now if exchange.updates or exchange.delivered != delivered else wake_at)
        self.cluster.on_turn(self)

    def _pump_agent(self, now):
        has_moved = self.agent.pump(now)
        while self.agent.storage_requests:
            self.storage.send(self.agent.storage_requests.pop(0))
        return now if has_moved else self.agent.wake_at

    def _pump_tasks(self, now):
        for child in list(self.children.values()):
            if child.task.checkpoints.restart_reason:
                child.kill()
        runners = [*self.children.values(), *self.stock.values()]
        return min([each.pump(now) for each in runners], default=NEVER)

    def _flush(self):
        has_sent = False
        for index, link in self.exchange.links.items():
            while envelope := link.poll(self.clock.now):
                has_sent |= bool(envelope.batches)
                self.cluster.transmit(self, self.assignment.slots[index], envelope)
        return has_sent

    def _pulse(self):
        if self.is_alive:
            now = self.clock.now
            for child in self.children.values():
                child.session.pulse(now)
            for stock in self.stock.values():
                stock.pulse(now)
            self.exchange.pulse(now)
            self.agent.pulse(now)
            self.wake()
            self.clock.after(1, self._pulse)

    def kill_storage(self):
        self.storage.end()
        self.storage = StorageProcess(self)
        self.agent.on_storage(StorageFailed("The storage was killed"), self.clock.now)
        self.wake()

    def end(self):
        """Its storage still carries out the requests that are in its pipe."""
        self.is_alive = False
        for child in self.children.values():
            child.end()
        self.storage.stdin.send(self.storage.end)
