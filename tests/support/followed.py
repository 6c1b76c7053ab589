"""Log files that a FileSpout follows, with a clock that the test moves."""

import gzip
import shutil

from squall import Bolt, Grouping, Topology
from squall.connectors import FileSpout
from squall.state import AggregateBolt
from squall.testing import LocalCluster


class Run:
    """A topology that can be down, and can come back with other tasks."""

    def __init__(self, folder):
        self.folder = folder / "logs"
        self.folder.mkdir()
        self.log = self.folder / "app.log"
        self.conf = {"topology.state.url": f"sqlite:///{folder}/state.sqlite"}
        self.got = []
        self.held, self.refused = set(), set()
        self.cluster = None

    def start(self, glob="app.log", par=1, counted=False, **options):
        self.stop()
        run = self

        class Sink(Bolt):
            auto_ack = False

            def process(self, tup):
                run.got.append(tup.values)
                if tup.values.line in run.refused:
                    self.fail(tup)
                elif tup.values.line not in run.held:
                    self.ack(tup)

        class Follow(Topology):
            lines = FileSpout.spec(path=f"{self.folder}/{glob}", par=par, **options)
            sink = Sink.spec(inputs=[lines])
            if counted:  # a crash of this bolt causes a rollback
                count = AggregateBolt.spec(inputs={lines: Grouping.GLOBAL})

        self.cluster = LocalCluster(Follow, self.conf)
        return self

    def stop(self):
        if self.cluster:
            self.cluster.close()
            self.cluster = None

    def read(self, secs=1):
        """The lines that come in that time."""
        before = len(self.got)
        for step in secs, 1, 1:
            self.cluster.advance(step)
            count = None
            while count != len(self.got):
                count = len(self.got)
                self.cluster.next_tuple("lines", 3)
        return [each.line for each in self.got[before:]]

    def add(self, *lines, name="app.log"):
        with (self.folder / name).open("a") as file:
            file.writelines(f"{each}\n" for each in lines)

    def append(self, data):
        with self.log.open("ab") as file:
            file.write(data)

    def rotate(self, how, compress=False):
        """As logrotate does."""
        for old in sorted(self.folder.glob("app.log.*"), key=lambda p: -int(p.name.split(".")[2])):
            parts = old.name.split(".")
            old.rename(old.with_name(".".join([*parts[:2], str(int(parts[2]) + 1), *parts[3:]])))
        first = self.folder / "app.log.1"
        if how == "rename":
            self.log.rename(first)
        else:
            shutil.copy(self.log, first)
        self.log.write_bytes(b"")
        if compress:
            pack(first)

    def errors(self):
        return self.cluster.errors("lines")

    def warnings(self, text):
        return [each for each in self.cluster.logs("lines") if text in each]

    def has_each_once(self, lines):
        """After de-duplication by id."""
        by_id = {}
        for line, line_id, _ in self.got:
            assert by_id.setdefault(line_id, line) == line
        assert sorted(by_id.values()) == sorted(lines)


def pack(path, module=gzip, suffix=".gz"):
    packed = path.with_name(path.name + suffix)
    packed.write_bytes(module.compress(path.read_bytes()))
    shutil.copystat(path, packed)
    path.unlink()
    return packed
