"""The workers of one topology, their network, and what goes wrong with them."""

import random
from collections import Counter, defaultdict
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

from simulation.events import Clock, Pipe
from simulation.processes import Worker, copied
from squall.checkpoints.messages import StoreCommit
from squall.cluster.host.state_location import StateLocation, storage_setup
from squall.cluster.protocol.messages import DrpcNews, DrpcRequests
from squall.cluster.settings.conf import checkpoint_plan, parse_json_conf, with_defaults
from squall.cluster.settings.keys import TopologySettings, parse
from squall.nimbus.submission import program_of
from squall.sdk.topology import model_of
from squall.state.checkpoints.dead_letters import DeadLetters
from squall.state.checkpoints.storage import Storage
from squall.stream.layout import components_by_task, lay_out_again
from squall.stream.link import Envelope
from squall.testing.journal import Journal

_FAULTS = (
    *("kill_child", "kill_child", "kill_worker", "kill_storage", "delay_child", "delay_storage"),
    *("lose_envelope", "lose_tuple", "delay_envelope", "overtake_envelope", "partition"),
    *("reassign", "rescale", "resize", "resize", "replay_letters"),
)
# With more, an innocent record can be taken for the one that kills its task, and be set aside.
_KILLS_OF_A_COMPONENT = 3


class Program:
    def __init__(self, topology, conf, folder, revision):
        self.classes, self._conf = {}, conf
        self.topology = model_of(topology, namer=self._name)
        self._executors, self._last_id = program_of(self.topology, conf, code="").executors, 0
        self.components = components_by_task(self._executors)
        self.plan = checkpoint_plan(self.topology, self.components, parse(TopologySettings, conf))
        self.location = StateLocation(str(folder), True, (0, revision))
        confs = {each.id: self.conf_of(each.id) for each in self.topology.components}
        self.setup = storage_setup(self.plan, conf, confs, self.location, "job", "job-1")

    def resized(self, component, count):
        """The storage keeps its first setup, as that of a worker which runs on does."""
        new, counts = copy(self), {**Counter(self.components.values()), component: count}
        new._executors, new._last_id = lay_out_again(self._executors, self._last_id, counts, counts)
        new.components = components_by_task(new._executors)
        new.plan = replace(self.plan, components=new.components)
        return new

    def _name(self, kind, where):
        self.classes[kind.__name__] = kind
        return kind.__name__

    def conf_of(self, component):
        own = parse_json_conf(self.topology.component(component).json_conf)
        return with_defaults(self._conf | own)


class Assignment(NamedTuple):
    epoch: int
    program: Program
    slots: list[int]
    workers: dict[int, int]  # for each task, an index into the slots


class Cluster:
    """`topology(par)` makes the topology, with `par()` tasks for each component."""

    def __init__(self, topology, conf, folder, chance, faults=0):
        random.seed(chance.random())  # for the product's own ids and shuffles
        self.clock, self.chance, self.journal = Clock(chance), chance, Journal()
        self.faults_left = faults
        self.history = []  # of the faults
        self.answers = {}  # by DRPC request; None if it has failed
        self.is_finished = False
        self.workers = {}  # by slot, including those that have been replaced and do not know it
        self.healed_at = 0.0
        self._fault_rate = chance.choice([0.01, 0.03, 0.1])
        self._topology, self._conf, self._folder = topology, {"topology.name": "job"} | conf, folder
        self._epochs, self._new_slots, self._requests = count(1), count(), count()
        self._told = {}  # the last assignment that has reached each slot's supervisor
        self._connections = defaultdict(partial(Pipe, self.clock))
        self._cut_until = defaultdict(float)  # by sender and receiver
        self._envelope_faults = []  # for the next envelopes
        self._kills = Counter()
        self._started = []
        self.rescale()
        self._storage = Storage(self.assignment.program.setup)

    def run_until(self, condition, seconds):
        """Returns False if that much time has passed without a fault, and it does not hold."""
        began_at = self.clock.now
        while not condition():
            if self.clock.now > max(began_at, self.healed_at) + seconds:
                return False
            self.clock.step()
        return True

    def run_for(self, seconds):
        end = self.clock.now + seconds
        while self.clock.now < end:
            self.clock.step()

    def current_workers(self):
        """Empty unless all of the latest assignment's workers run it."""
        workers = [self.workers.get(slot) for slot in self.assignment.slots]
        return workers if all(e and e.assignment is self.assignment for e in workers) else []

    @property
    def is_at_rest(self):
        agents = [each.agent for each in self.current_workers()]
        return bool(agents) and all(each.has_restored and each.is_settled for each in agents)

    def participants(self, component):
        own = (e for each in self.current_workers() for e in each.agent.participants.values())
        return [each for each in own if each.component == component]

    def children(self, component):
        own = (e for each in self.current_workers() for e in each.children.values())
        return [each for each in own if each.task.checkpoints.component == component]

    @property
    def progress(self):
        return self.current_workers()[0].agent.progress(self.clock.now)

    def dead_letters(self):
        return list(DeadLetters(self._storage.checkpoints).read())

    def clear_letters(self):
        with self._storage.checkpoints.database.transaction():
            DeadLetters(self._storage.checkpoints).delete([e.id for e in self.dead_letters()])

    def request(self, argument):
        """Make a DRPC request. Returns its id, if a worker can take it."""
        for worker in self.current_workers():
            for task in worker.servers.spouts:
                id_ = str(next(self._requests))
                requests = DrpcRequests([(task, id_, argument)])
                worker.servers.receive(worker.server, requests, self.clock.now)
                worker.wake()
                return id_
        return None

    def close(self):
        for worker in self._started:
            worker.end()
            worker.storage.end()
        self._storage.close()

    # The workers' calls

    def on_turn(self, worker):
        news, worker.server.news = worker.server.news, DrpcNews()
        self.answers = {id_: None for id_, _ in news.failures} | self.answers
        self.answers |= {id_: result.decode() for id_, result in news.results}
        if progress := worker.agent.progress(self.clock.now):
            self.is_finished |= progress.is_finished

    def on_step(self):
        """Something has happened in the protocol, after which anything may go wrong."""
        if self.faults_left and self.chance.random() < self._fault_rate:
            self.clock.after(self.chance.choice([0, self.clock.latency()]), self._make_fault)

    def on_storage_request(self, worker, request):
        """A commit that outlives its coordinator is too rare to be left to two separate faults."""
        if isinstance(request, StoreCommit) and self.faults_left and self.chance.random() < 0.05:
            worker.storage.stdin.delay(self._duration())
            fault = self.chance.choice(
                [partial(self._kill, worker), self.reassign, self.rescale, self.resize]
            )
            self.clock.after(0, fault)
            self._note("late_commit")

    def transmit(self, sender, slot, envelope):
        envelope, route = copied(envelope, Envelope), (sender.slot, slot)
        deliver = partial(self._deliver, slot, sender.assignment.epoch, sender.slot, envelope)
        faults = self._envelope_faults
        if envelope.control or envelope.batches:
            self.on_step()
            if faults and faults[0](envelope, route, deliver):
                return
        if self.clock.now >= self._cut_until[route]:
            self._connections[route].send(deliver)

    def _deliver(self, slot, *packet):
        if slot in self.workers:
            self.workers[slot].receive(*packet)

    # Faults

    def _make_fault(self):
        if self.faults_left and self.workers:
            fault = self.chance.choice(_FAULTS)
            self._note(fault)
            getattr(self, fault)()

    def _note(self, fault):
        self.faults_left -= 1
        self.history.append((round(self.clock.now, 3), fault))
        self.healed_at = max(self.healed_at, self.clock.now)

    def _duration(self):
        """The longest is more than the silence after which a link gives up."""
        seconds = self.chance.choice([0.05, 0.3, 1, 1, 3, 13]) * self.chance.uniform(0.8, 1.2)
        self.healed_at = max(self.healed_at, self.clock.now + seconds)
        return seconds

    def _any_worker(self):
        return self.chance.choice(list(self.workers.values()))

    def _any_child(self):
        return self.chance.choice(list(self._any_worker().children.values()) or [None])

    def kill_child(self):
        if child := self._any_child():
            component = child.task.checkpoints.component
            self._kills[component] += 1
            if self._kills[component] <= _KILLS_OF_A_COMPONENT:
                child.kill()

    def delay_child(self):
        if child := self._any_child():
            self.chance.choice([child.stdin, child.stdout]).delay(self._duration())

    def kill_worker(self):
        self._kill(self._any_worker())

    def _kill(self, worker):
        if worker.is_alive:
            self.workers.pop(worker.slot).end()
            self.clock.after(10 * self.clock.latency(), partial(self._supervise, worker.slot))

    def kill_storage(self):
        self._any_worker().kill_storage()

    def delay_storage(self):
        storage = self._any_worker().storage
        self.chance.choice([storage.stdin, storage.stdout]).delay(self._duration())

    def lose_envelope(self):
        self._envelope_faults.append(lambda *_: self._envelope_faults.pop(0))

    def lose_tuple(self):
        """Unnoticed by the link, so that only a barrier's count can show it."""

        def spoil(envelope, route, deliver):
            for batch in envelope.batches:
                if batch.attempt and batch.count > 1:
                    batch.split_off(1)
                    del self._envelope_faults[0]
                    return

        self._envelope_faults.append(spoil)

    def delay_envelope(self):
        def delay(envelope, route, deliver):
            del self._envelope_faults[0]
            self._connections[route].delay(self._duration())

        self._envelope_faults.append(delay)

    def overtake_envelope(self):
        """As when a closed connection delivers what it held after a new one has taken over."""

        def divert(envelope, route, deliver):
            self.clock.after(self._duration(), deliver)
            return self._envelope_faults.pop(0)

        self._envelope_faults.append(divert)

    def partition(self):
        slot, seconds = self._any_worker().slot, self._duration()
        others = self.chance.sample(list(self.workers), self.chance.randint(1, len(self.workers)))
        for direction in self.chance.choice([[1], [-1], [1, -1]]):
            for other in others:
                self.cut_off(*(slot, other)[::direction], seconds)

    def cut_off(self, sender, receiver, seconds):
        self._cut_until[sender, receiver] = self.clock.now + seconds

    def replay_letters(self):
        letters = DeadLetters(self._storage.checkpoints)
        with self._storage.checkpoints.database.transaction():
            letters.set("replay", 1, [each.id for each in letters.read()])

    def reassign(self):
        """Workers that keep their slot run on, with other tasks."""
        self._assign(self.assignment.program, self.assignment.slots)

    def rescale(self):
        topology = self._topology(partial(self.chance.randint, 1, 3))
        self._assign(Program(topology, self._conf, self._folder, next(self._epochs)), [])

    def resize(self, component=None, may_fail=True):
        """One component gets another number of tasks, with no drain. The others stay put."""
        before, chance = self.assignment, self.chance
        counts = Counter(before.program.components.values())
        component = component or chance.choice(sorted(counts))
        program = before.program.resized(
            component, (counts[component] + chance.randint(0, 1)) % 3 + 1
        )
        places = {
            task: before.slots[before.workers.get(task, chance.randrange(len(before.slots)))]
            for task in program.components
        }
        slots = [slot for slot in before.slots if slot in places.values()]
        self._publish(program, slots, {task: slots.index(slot) for task, slot in places.items()})
        if may_fail and chance.random() < 0.2:  # its trial fails, and the old task ids come back
            self.clock.after(self._duration(), partial(self._take_back, self.assignment, before))

    def _take_back(self, tried, before):
        if self.assignment is tried:
            program = copy(before.program)
            program._last_id = tried.program._last_id
            self._publish(program, before.slots, before.workers)

    def _assign(self, program, old_slots):
        chance, tasks = self.chance, list(program.components)
        wanted = min(len(tasks), chance.choice([1, 2, 2, 3, 3]))
        slots = chance.sample([*old_slots, *(next(self._new_slots) for _ in range(3))], wanted)
        chance.shuffle(tasks)
        self._publish(program, slots, {task: index % wanted for index, task in enumerate(tasks)})

    def _publish(self, program, slots, workers):
        self.assignment = Assignment(next(self._epochs), program, slots, workers)
        for slot in sorted({*self._told, *slots}):
            delay = self._duration() if slot in self._told else self.clock.latency()
            self.clock.after(delay, partial(self.tell, slot))

    def tell(self, slot):
        """A supervisor hears only of the latest assignment, and may so miss one."""
        self._told[slot] = self.assignment
        if slot not in self.assignment.slots:
            del self._told[slot]
        self._supervise(slot)

    def _supervise(self, slot):
        worker, assignment = self.workers.get(slot), self._told.get(slot)
        if worker and not assignment:
            self.workers.pop(slot).end()
        elif assignment and not worker:
            self.workers[slot] = Worker(self, slot, assignment)
            self._started.append(self.workers[slot])
        elif worker and worker.assignment is not assignment:
            worker.follow(assignment)
