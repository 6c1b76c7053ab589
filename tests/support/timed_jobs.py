"""Jobs on event time for tests: a spout that reads lists as splits, and a plain batch answer."""

from collections import defaultdict

from squall import Grouping, Spout, Topology
from squall.checkpoints.messages import Split, SplitState
from squall.state import TransactionalBolt, WindowedBolt
from squall.testing import LocalCluster

BY_KEY = Grouping.fields("key")
UNTIL_DONE = {"topology.until.done": True}


def reading(logs, ends=True, speeds=None):
    """`logs` has a list of records for each split, to which a test may add."""

    class Logs(Spout):
        outputs = ["key", "time", "cents"]

        def restore(self, positions):
            tasks = list(self.context["task->component"].values()).count(self.component_name)
            self.share = slice(self.runtime_context.task_index, None, tasks)
            self.read = defaultdict(int, positions)

        def snapshot(self):
            return {name: self.read[name] for name in list(logs)[self.share]}

        def splits(self):
            at_end = SplitState.FINISHED if ends else SplitState.CAUGHT_UP
            return [
                Split(name, SplitState.BEHIND if read < len(logs[name]) else at_end)
                for name, read in self.snapshot().items()
            ]

        def next_tuple(self):
            for name, read in self.snapshot().items():
                self.set_split(name)
                for record in logs[name][read : read + (speeds or {}).get(name, 50)]:
                    self.emit(record)
                    self.read[name] += 1

    return Logs


class Sums(WindowedBolt):
    outputs = ["key", "start", "end", "cents"]
    time_field = "time"

    def process_window(self, window):
        cents = sum(each.cents for each in window.values)
        self.emit([*window.key, window.start, window.end, cents])


class FoldedSums(Sums):
    def initial(self):
        return 0

    def fold(self, accumulator, tup):
        return accumulator + tup.values.cents

    def merge(self, accumulator, later):
        return accumulator + later

    def process_window(self, window):
        self.emit([*window.key, window.start, window.end, window.accumulator])


def sums(window, base=Sums, **attributes):
    return type("Tested", (base,), {"window": window, **attributes})


def job(written, conf=None, **specs):
    """What the last component emits is added to `written` as it is committed."""
    markers = {}

    class Table(TransactionalBolt):
        def abort(self):
            self.rows = []

        def process(self, tup):
            self.rows.append(tuple(tup.values))

        def prepare(self):
            rows, self.rows = self.rows, []
            return rows or None

        def commit(self, prepared, transaction):
            if markers.get(transaction.writer, 0) < transaction.number:
                markers[transaction.writer] = transaction.number
                written.extend(map(tuple, prepared))

    table = Table.spec(inputs=list(specs.values())[-1:])
    return LocalCluster(type("Job", (Topology,), specs | {"table": table}), conf)


def batch_sums(shape, records):
    """Each window's key, start, end and cents, worked out with all records at hand."""
    size, slide = shape.size // 10**6, shape.slide // 10**6
    found = defaultdict(int)
    if slide:
        for key, time, cents in records:
            for start in range(int(time) - size, int(time) + 1):
                if start % slide == 0 and time < start + size:
                    found[key, start, start + size] += cents
        return sorted((*window, cents) for window, cents in found.items())
    sessions = []
    for key, time, cents in sorted(records):
        if sessions and sessions[-1][0] == key and time < sessions[-1][2]:
            sessions[-1][2:] = time + size, sessions[-1][3] + cents
        else:
            sessions.append([key, time, time + size, cents])
    return list(map(tuple, sessions))
