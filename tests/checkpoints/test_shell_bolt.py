"""When a shell bolt, which knows nothing of barriers, is taken to have passed one."""

import json

from msgspec.structs import replace

from chains import Sink, Source
from squall import Topology
from squall.checkpoints.bolts import BoltParticipant
from squall.checkpoints.messages import Directive, Restored
from squall.checkpoints.participant import BARRIER_STREAM, Phase
from squall.checkpoints.plan import Plan
from squall.checkpoints.tags import split_key, tag
from squall.cluster.settings.keys import TopologySettings
from squall.multilang.shell.bolt import ShellBoltSession
from squall.multilang.shell.framing import END
from squall.multilang.task import Task
from squall.sdk.topology import model_of
from squall.stream.batch import Batch
from squall.stream.counters import new_counters
from squall.stream.exchange import Exchange
from squall.stream.router import Router
from squall.testing.journal import Journal

SYNC = {"command": "sync"}


class Relay(Sink):
    outputs = ["value"]


class Job(Topology):
    source = Source.spec()
    shell = Relay.spec(inputs=source)
    sink = Sink.spec(inputs=shell)


def test_what_it_emits_after_an_ack_goes_ahead_of_the_barrier():
    topology, tasks = model_of(Job, namer=lambda *_: "Any"), {1: "source", 2: "shell", 3: "sink"}
    exchange, journal, counters = Exchange(topology, tasks, print), Journal(), new_counters()
    exchange.assign(dict.fromkeys(tasks, 0), 0, 0)
    exchange.queues[3].limit = 10
    router = Router(2, topology.component("shell"), 1000, counters, journal.warn)
    router.connect(topology, tasks, tasks)
    bolt = BoltParticipant(2, Plan(topology, tasks), exchange, journal)
    task = Task(2, tasks, TopologySettings(), exchange, router, counters, journal, checkpoints=bolt)
    session = ShellBoltSession(task, b"", 0)

    def say(*messages):
        """Returns the ids of the tuples that the child is then given."""
        session.outgoing.clear()
        session.receive(b"".join(json.dumps(each).encode() + END for each in messages), 0)
        bolt.pump(0)
        session.pump(0, writable=True)
        given = map(json.loads, b"".join(session.outgoing).split(END)[:-1])
        return [each["id"] for each in given if each["stream"] == "default"]

    directive = Directive(1, {}, "", {}, {}, committed=0, checkpoint=0)
    bolt.restore(directive, Restored())
    say({"pid": 1})
    say(SYNC)
    bolt.follow(replace(directive, is_running=True, checkpoint=1), 0)
    record = Batch(1, 2, "default", [b"[7]"], [(tag(split_key(1, 0), 1),)], [0], attempt=1)
    record.measure()
    exchange.deliver(bolt.admit(record) + bolt.admit(Batch(1, 2, BARRIER_STREAM, [b"1"])))
    (id_,) = say(SYNC)
    say({"command": "ack", "id": id_})
    say({"command": "emit", "tuple": [7], "need_task_ids": False}, SYNC)
    assert bolt.phase is Phase.CUT
    assert [each.stream for each in exchange.queues[3].batches] == ["default", BARRIER_STREAM]
