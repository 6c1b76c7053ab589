"""The suite's topology: `numbers` -> `split` -> `sink`. They write down what they do.

This runs as the end of a script that has imported pystorm or Squall as `library`.
"""

import os
import time
from collections import deque
from pathlib import Path

library = globals()["library"]


class Noting:
    def initialize(self, conf, context):
        self.folder = Path(conf["test.folder"])

    def open_notes(self, name):
        self.notes = os.open(self.folder / name, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(self, *words):
        """A kill may cut a line short, so each begins with a line break, and ends with a stop."""
        os.write(self.notes, f"\n{' '.join(map(str, words))} .".encode())


class Numbers(Noting, library.Spout):
    """A durable source. Its numbers come due by the clock, and it offers each until it is acked."""

    def initialize(self, conf, context):
        super().initialize(conf, context)
        tasks = context["task->component"]
        lanes = sorted(int(task) for task in tasks if tasks[task] == "numbers")
        self.next, self.step = lanes.index(self.task_id), len(lanes)
        self.began_at, self.rate = conf["test.began.at"], conf["test.rate"]
        self.open_notes(f"numbers-{self.next}")
        lines = (self.folder / f"numbers-{self.next}").read_text().split("\n")
        self.done = {int(each.split()[1]) for each in lines if each[:3] + each[-1:] == "ack."}
        self.attempts, self.again = {}, deque()

    def due(self):
        end = self.folder / "end"
        return int(end.read_text()) if end.exists() else (time.time() - self.began_at) * self.rate

    def next_tuple(self):
        due = self.due()
        for _ in range(20):
            while self.next in self.done:
                self.next += self.step
            if self.again:
                number = self.again.popleft()
            elif self.next < due:
                number, self.next = self.next, self.next + self.step
            else:
                return
            attempt = self.attempts[number] = os.urandom(6).hex()
            self.note("emit", number, attempt)
            self.emit([number, attempt], tup_id=number)

    def ack(self, number):
        self.note("ack", number, self.attempts.pop(number, "none"))

    def fail(self, number):
        self.note("fail", number, self.attempts.pop(number, "none"))
        self.again.append(number)


class Split(library.Bolt):
    def process(self, tup):
        for half in 0, 1:
            self.emit([*tup.values, half])


class Sink(Noting, library.Bolt):
    """Holds its tuples until the next tick, so that every fault meets some that are open."""

    auto_ack = False

    def initialize(self, conf, context):
        super().initialize(conf, context)
        self.open_notes(f"sink-{self.task_id}")
        self.held = []

    def process(self, tup):
        self.held.append(tup)

    def process_tick(self, tick):
        for tup in self.held:
            self.note("got", *tup.values)
            self.ack(tup)
        self.held.clear()


class Idle(library.Spout):
    """All of the topology that is there to be killed."""

    def next_tuple(self):
        pass
