"""Small Python components, and topologies in which each feeds the next."""

from squall import (
    Bolt,
    Grouping,
    ReliableSpout,
    Spout,
    Topology,
)
from squall.testing import LocalCluster


class Source(Spout):
    outputs = ["value"]

    def next_tuple(self):
        pass


class Reliable(Source, ReliableSpout):
    pass


class Sink(Bolt):
    def initialize(self, conf, context):
        self.got = []

    def process(self, tup):
        self.got.append(tup.values[0])


class Holder(Sink):
    auto_ack = False

    def process(self, tup):
        self.got.append(tup)


def chain(*classes, par=1, grouping=Grouping.SHUFFLE, conf=None, **options):
    """Components called c0, c1 and so on, each feeding the next."""
    specs = [classes[0].spec()]
    for each in classes[1:]:
        specs.append(each.spec(inputs={specs[-1]: grouping}, par=par))
    topology = type("Chain", (Topology,), {f"c{n}": each for n, each in enumerate(specs)})
    return LocalCluster(topology, conf, **options)


def rows(values):
    return [[each] for each in values]


class Picky(Sink):
    def process(self, tup):
        self.got.append(1 / tup.values.value)


class AwaitedPicky(Picky):
    concurrency = 1

    async def process(self, tup):
        super().process(tup)
