"""Topologies that count the numbers below `RECORDS` by their remainder, each in another way."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from simulation.processes import Segfault
from squall import BatchingBolt, Bolt, Grouping, ReliableSpout, Spout, Stream, Topology
from squall.checkpoints.messages import Split, SplitState
from squall.sdk.foreign import DRPCSpout, ReturnResults
from squall.sdk.options import tasks_of
from squall.state import StatefulBolt, TransactionalBolt

RECORDS, KEYS, PARTITIONS = 60, 5, 3
BAD = {7, 31}
KILLS_KEY, KILLS_COUNT = 13, 44


@dataclass
class Outside:
    """The systems that a job reads and writes. They never fail."""

    rows: list = field(default_factory=list)
    markers: dict = field(default_factory=dict)
    acked: set = field(default_factory=set)  # in a queue
    readers: defaultdict = field(default_factory=lambda: defaultdict(set))  # by record of a queue
    tries: Counter = field(default_factory=Counter)


class Partitioned(Spout):
    outputs = ["n"]
    outside: Outside

    def own_partitions(self):
        tasks = len(tasks_of(self.context, self.component_name))
        return range(self.runtime_context.task_index, PARTITIONS, tasks)


class Log(Partitioned):
    """It rewinds, and is slow enough for its records to span many checkpoints."""

    def restore(self, positions):
        self.next = {str(each): positions.get(str(each), each) for each in self.own_partitions()}
        self.due_at = 0.0

    def snapshot(self):
        return self.next

    def splits(self):
        states = SplitState.FINISHED, SplitState.BEHIND
        return [Split(name, states[n < RECORDS]) for name, n in self.next.items()]

    def next_tuple(self):
        if (now := self.runtime_context.clock()) >= self.due_at:
            self.due_at = now + 0.2
            for name, n in self.next.items():
                self.set_split(name)
                for each in range(n, RECORDS, PARTITIONS)[:2]:
                    self.emit([each])
                    self.next[name] += PARTITIONS


class Queue(Partitioned, ReliableSpout):
    """It cannot rewind. A new process reads again whatever has not been acked."""

    config = {"topology.max.spout.pending": 4}

    def initialize(self, conf, context):
        self.unread = [n for n in range(RECORDS) if n % PARTITIONS in self.own_partitions()]

    def next_tuple(self):
        while self.unread:
            if (n := self.unread.pop(0)) not in self.outside.acked:
                self.outside.readers[n].add(self)
                return self.emit([n], tup_id=n)

    def ack(self, tup_id):
        self.outside.acked.add(tup_id)
        super().ack(tup_id)


class Key(Bolt):
    outputs = ["n", "key"]

    def process(self, tup):
        self.emit([tup.values.n, tup.values.n % KEYS])


class FragileKey(Key):
    def process(self, tup):
        super().process(tup)
        if tup.values.n == KILLS_KEY:
            raise Segfault


class Picky(Key):
    """It emits first, so that each failure has something to take back."""

    auto_ack = False

    def process(self, tup):
        super().process(tup)
        self.outside.tries[n := tup.values.n] += 1
        if n in BAD:
            raise ValueError(n)
        self.fail(tup) if n % 20 == 5 and self.outside.tries[n] < 3 else self.ack(tup)


class Holds(BatchingBolt):
    outputs = ["n", "key"]

    def process_batch(self, key, tups):
        self.emit_all([tup.values for tup in tups])


class Count(StatefulBolt):
    outputs = ["n", "key", "count", "total"]

    def update(self, state, tup):
        state["count"] = state.get("count", 0) + 1
        state["total"] = state.get("total", 0) + tup.values.n

    def report(self, state, tup):
        self.emit([tup.values.n, tup.values.key, state["count"], state["total"]])


class FragileCount(Count):
    def update(self, state, tup):
        if tup.values.n == KILLS_COUNT:
            raise Segfault
        super().update(state, tup)


class Table(TransactionalBolt):
    def abort(self):
        self.rows = []

    def process(self, tup):
        self.rows.append(list(tup.values))

    def prepare(self):
        rows, self.rows = self.rows, []
        return rows or None

    def commit(self, prepared, transaction):
        if self.outside.markers.get(transaction.writer, 0) < transaction.number:
            self.outside.markers[transaction.writer] = transaction.number
            self.outside.rows += prepared


class Circle(Bolt):
    """Sends each record round the cycle a few times."""

    outputs = ["n", "key", Stream(["n", "laps"], "again")]

    def process(self, tup):
        n, laps = [*tup.values, 0][:2]
        if laps < n % 4:
            self.emit([n, laps + 1], stream="again")
        else:
            self.emit([n, n % KEYS])


class Relay(Bolt):
    outputs = ["n", "more"]

    def process(self, tup):
        self.emit([*tup.values, None][:2])


class Answer(Bolt):
    """Takes records and requests on one stream."""

    outputs = ["n", "key", Stream(["result", "return-info"], "results")]

    def process(self, tup):
        n, return_info = tup.values
        if return_info:
            self.emit([n.upper(), return_info], stream="results")
        else:
            self.emit([n, n % KEYS])


def rewinding(add):
    return add(Holds, add(Picky, add(Log)))


def queue(add):
    return add(Holds, add(Picky, add(Queue)))


def poison(add):
    return add(FragileKey, add(Log))


def cycle(add):
    circle = add(Circle, add(Log))
    circle.inputs[add(Relay, circle["again"])["default"]] = Grouping.SHUFFLE
    return circle


def requests(add, relay=Relay):
    answer = add(Answer, add(relay, [add(Log), add(DRPCSpout, function="shout")]))
    add(ReturnResults, answer["results"])
    return answer


SET_ASIDE = {
    rewinding: BAD,
    queue: BAD,
    poison: {KILLS_KEY, KILLS_COUNT},
    cycle: set(),
    requests: set(),
}


def topology(job, outside, par):
    specs = {}

    def add(kind, inputs=None, **options):
        own = type(kind.__name__, (kind,), {"outside": outside})
        options |= {"inputs": inputs} if inputs else {}
        specs[kind.__name__] = own.spec(par=par(), **options)
        return specs[kind.__name__]

    count = FragileCount if job is poison else Count
    add(Table, add(count, {job(add): Grouping.fields("key")}))
    return type("Job", (Topology,), specs)
