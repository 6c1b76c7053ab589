"""pystorm components that write down what happens to them. Tests subclass these."""

import json
import os
import time
from pathlib import Path

import pystorm


class Probe:
    def initialize(self, conf, context):
        self.folder = Path(conf["test.folder"])
        self.notes = (self.folder / f"{context['taskid']}.notes").open("a", buffering=1)
        self.note("start", os.getpid())
        self.setup()

    def setup(self):
        pass

    def note(self, event, value=None):
        print(json.dumps([self.component_name, self.task_id, event, value]), file=self.notes)

    def first_time(self, what=""):
        """True once, even across restarts."""
        try:
            (self.folder / f"{self.component_name}-{what}.once").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def is_open(self, gate):
        return (self.folder / f"{gate}.gate").exists()

    def wait_for(self, gate):
        while not self.is_open(gate):
            time.sleep(0.01)

    def write(self, data):
        """Put bytes on stdout, past the library."""
        with os.fdopen(os.dup(1), "wb") as stdout:
            stdout.write(data)


class Spout(Probe, pystorm.Spout):
    """Emits each of `test.values`, or the numbers below `test.count`, as its own id."""

    def setup(self):
        conf = self.storm_conf
        self.values = iter(conf.get("test.values") or range(conf.get("test.count", 1)))

    def next_tuple(self):
        for value in self.values:
            self.send(value)
            return

    def send(self, value):
        self.emit([value], tup_id=value)

    def ack(self, tup_id):
        self.note("ack", tup_id)
        super().ack(tup_id)

    def fail(self, tup_id):
        self.note("fail", tup_id)
        super().fail(tup_id)

    def activate(self):
        self.note("activate")

    def deactivate(self):
        self.note("deactivate")


class ReliableSpout(Spout, pystorm.ReliableSpout):
    max_fails = 3  # pystorm's default, also when these run on Squall's classes


class Numbers(Spout):
    """An endless, durable source: what it has noted and not seen acked, it emits again."""

    def setup(self):
        tasks = self.context["task->component"]
        peers = sorted(int(task) for task in tasks if tasks[task] == self.component_name)
        self.lane = peers.index(self.task_id)
        noted = {"emit": set(), "ack": set()}
        for path in self.folder.glob("*.notes"):
            for component, _, event, value in map(json.loads, path.read_text().split("\n")[:-1]):
                if component == self.component_name and event in noted and value % 100 == self.lane:
                    noted[event].add(value)
        self.again = sorted(noted["emit"] - noted["ack"])
        self.last = max(noted["emit"], default=self.lane)

    def next_tuple(self):
        time.sleep(0.002)
        if not self.again and not self.is_open("end"):
            self.last += 100
            self.note("emit", self.last)
            self.again.append(self.last)
        if self.again:
            self.send(self.again.pop())

    def fail(self, tup_id):
        super().fail(tup_id)
        self.again.append(tup_id)


class UntrackedSpout(Spout):
    def send(self, value):
        self.note("emit", value)
        self.emit([value])


class Bolt(Probe, pystorm.Bolt):
    def process(self, tup):
        self.note("got", tup.values[0])


class Relay(Bolt):
    def process(self, tup):
        self.emit(list(tup.values))


class Holder(Bolt):
    """Neither acks nor fails."""

    auto_ack = False


class BatchingBolt(Probe, pystorm.BatchingBolt):
    ticks_between_batches = 0

    def process_batch(self, key, tups):
        for tup in tups:
            self.note("got", tup.values[0])
