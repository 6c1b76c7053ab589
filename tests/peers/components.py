"""A spout and bolts on Storm's own storm.py. The argument names the class."""

import sys

import storm


class Spout(storm.Spout):
    """Emits each of `test.values` until it is acked, and tells of each verdict on `heard`."""

    def initialize(self, conf, context):
        self.values = conf["test.values"]
        self.due = list(range(len(self.values)))

    def nextTuple(self):
        if self.due:
            index = self.due.pop(0)
            storm.emit([self.values[index]], id=index)

    def ack(self, index):
        storm.emit([["ack", index]], stream="heard")

    def fail(self, index):
        storm.emit([["fail", index]], stream="heard")
        self.due.append(index)


class Bolt(storm.BasicBolt):
    """Passes each value on, but fails the first "fail"."""

    has_failed = False

    def process(self, tup):
        if tup.values == ["fail"] and not self.has_failed:
            self.has_failed = True
            raise ValueError("as asked")
        storm.log(f"Went to {storm.emit(tup.values)}")


{"spout": Spout, "bolt": Bolt}[sys.argv[1]]().run()
