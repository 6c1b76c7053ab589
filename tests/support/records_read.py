"""Runs a source in one process, with a sink that keeps only what has been committed."""

from squall import Topology
from squall.connectors import FileSpout
from squall.state import TransactionalBolt
from squall.testing import LocalCluster

UNTIL_DONE = {"topology.until.done": True}


class Reading:
    """A topology that can be down, and can come back with other tasks and options."""

    def __init__(self, folder, spout=FileSpout):
        self.records, self.cluster, self._spout = [], None, spout
        self._conf = {"topology.state.url": f"sqlite:///{folder}/_state.sqlite"}
        self._written = set()

    def start(self, conf=(), **options):
        self.stop()
        reading = self

        class Keep(TransactionalBolt):
            def abort(self):
                self.rows = []

            def process(self, tup):
                self.rows.append(tup.values[0] if len(tup.values) == 1 else list(tup.values))

            def prepare(self):
                rows, self.rows = self.rows, []
                return rows

            def commit(self, prepared, transaction):
                if transaction not in reading._written:
                    reading._written.add(transaction)
                    reading.records += prepared

        read = self._spout.spec(**options)
        topology = type("Job", (Topology,), {"read": read, "keep": Keep.spec(inputs=[read])})
        self.cluster = LocalCluster(topology, self._conf | dict(conf))
        return self

    def stop(self):
        if self.cluster:
            self.cluster.close()
            self.cluster = None

    def read(self, secs=3):
        """The records that are committed in that time, with all that can be read in it."""
        before = len(self.records)
        for _ in range(secs):
            self.cluster.advance(1)
            count = None
            while count != (count := len(self.cluster.emitted("read"))):
                if self.cluster._checkpoints.has_input_ended:
                    break
                self.cluster.next_tuple("read", 3)
        self.cluster.advance(1)
        return self.records[before:]

    @property
    def is_finished(self):
        return self.cluster._checkpoints.agent.progress(self.cluster.now).is_finished

    def letters(self):
        return self.cluster.dead_letters("read")

    def reasons(self):
        return [each.reason for each in self.cluster._checkpoints.dead_letters()]

    def errors(self):
        return self.cluster.errors("read")
