"""Runs a sink behind a spout that can rewind, in one process, and crashes it at chosen steps."""

from squall import Grouping, Spout, Topology
from squall.runtime.context import RestartTask
from squall.testing import LocalCluster


def job(sink, values, state=None, par=1, interval=0, conf=(), **options):
    """Each `next_tuple("read")` emits ten of the values, as the field `n`. `state` is a path."""

    class Read(Spout):
        outputs = ["n"]

        def restore(self, positions):
            self.next = positions.get("next", 0)

        def snapshot(self):
            return {"next": self.next}

        def next_tuple(self):
            for value in values[self.next : self.next + 10]:
                self.emit([value])
                self.next += 1

    read = Read.spec()
    save = sink.spec(inputs={read: Grouping.fields("n")}, par=par, **options)
    conf = {
        "topology.checkpoints": True,
        "topology.checkpoint.interval.secs": interval,
        **dict(conf),
    }
    if state:
        conf["topology.state.url"] = f"sqlite:///{state}"
    topology = type("Job", (Topology,), {"read": read, "save": save})
    return LocalCluster(topology, conf, raise_errors=False)


def crash(cluster):
    """End every task without its `close` hook, as the death of the worker would."""
    for each in cluster.instances("save"):
        each.close = lambda: None
    cluster.close()


def crashes(monkeypatch, owner, name, is_after, calls=(2, 3, 5)):
    """Make those calls of a function end the task, before or after it runs. Returns all calls."""
    function, seen = getattr(owner, name), []

    def crashing(*arguments, **keywords):
        seen.append(arguments)
        if len(seen) not in calls:
            return function(*arguments, **keywords)
        if is_after:
            function(*arguments, **keywords)
        raise RestartTask

    monkeypatch.setattr(owner, name, crashing)
    return seen


def run(cluster, steps=30):
    for _ in range(steps):
        cluster.next_tuple("read")
        cluster.advance(1)
