"""Components that do seeded random things with their library, and write down all that they see.

`main(ROLE)` runs one, on the library that the variable LIBRARY names. The sink uses no library,
so it is always on the wire.
"""

import collections
import contextlib
import datetime
import decimal
import enum
import json
import os
import random
import signal
import sys
import threading
import time
import uuid
from pathlib import Path

LIBRARY = os.environ["LIBRARY"]
IS_PYSTORM = not LIBRARY.startswith("storm.py")
BATCHED, IN_A_BATCH = 96, 4  # tuples for the batching bolts
STREAMS = [None, None, None, "default", "keyed", "dealt", "everyone", "both", "unread"]
Pair = collections.namedtuple("Pair", "label value")


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


class Text(str):
    pass


PLAIN = [
    *(0, -1, 2**63 - 1, -(2**63), 2**64 - 1, 1.0, -0.0, 0.1, 1e16, 1e-7, 1.5e300, 5e-324),
    *(True, False, None, "", "null", "a],[b", "x\nend\n", "hé \U0001f600", "\0\t\r\x7f\u2028"),
]
ODD = [
    *(2**64, -(2**63) - 1, 10**40, "\ud800", b"bytes", b"\xff", decimal.Decimal("1.10")),
    *({1: 2, None: 3, 2.5: 4, False: 5}, {1}, 1j, uuid.UUID(int=1), Colour.RED),
    *(Level.HIGH, Text("text"), Pair(1, 2), datetime.date(2020, 1, 2), range(2)),
    *(collections.OrderedDict(b=1, a=2), collections.Counter("aab"), bytearray(b"x")),
]
if not LIBRARY.endswith("msgpack"):  # whose reader would have the child killed
    ODD.append({(1,): 2})


def value(rng, depth=0):
    kind = rng.random()
    if kind < 0.2 and depth < 3:
        items = [value(rng, depth + 1) for _ in range(rng.randrange(4))]
        return rng.choice([items, tuple(items), dict(zip("zyx", items, strict=False))])
    if kind < 0.27:
        return rng.choice(ODD)
    return rng.choice([rng.choice(PLAIN), rng.random(), f"word{rng.randrange(9)}"])


class Actor:
    count = 0  # a tickless bolt's thread may read it before `initialize`

    def initialize(self, conf, context):
        self.conf, self.task = conf, context["taskid"]
        self.name = context["task->component"][str(self.task)]
        self.notes = Path(conf["test.folder"], f"{self.task}.notes").open("a", buffering=1)  # noqa: SIM115
        self.owners = context["task->component"]
        self.note("start", [each.__name__ for each in type(self).__mro__])

    def note(self, event, value):
        self.notes.write(json.dumps([self.name, self.task, event, value]) + "\n")

    def note_input(self, event, tup):
        assert type(tup.id) is str and len(tup.id) == 15 and tup.id.isdigit()
        seen = [type(tup).__module__, type(tup).__name__, tup.component, tup.stream, tup.task]
        self.note(event, [*seen, ascii(tup.values)])

    def rng(self, number):
        return random.Random(f"{self.conf['test.seed']} {self.name} {number}")

    def emit_at_random(self, rng, label, **options):
        """The sink fails a tuple whose label ends in "!", which shows what that was anchored to."""
        label += "!" * (rng.random() < 0.04)
        values, stream, kind = [label, value(rng)], rng.choice(STREAMS), rng.random()
        ask = options.pop("ask", rng.random() < 0.3)
        if kind < 0.1:
            values = rng.choice([tuple(values), Pair(*values)])
        elif kind < 0.12:
            values = rng.choice([values[:1], [*values, 3], "text", {"a": 1, "b": 2}])
        elif kind < 0.13:
            stream = "undeclared"
        elif kind < 0.14:
            stream, values[1], ask = "unread" if ask else stream, "x" * 9000, False
            stream = stream if IS_PYSTORM else "unread"  # the reply to it is the one difference
        elif kind < 0.2:
            tasks = [int(t) for t, name in self.owners.items() if name == "aimed"]
            stream, options["task"] = (
                rng.choice(["aimed"] * 9 + [None]),
                rng.choice(tasks * 3 + [99, float(tasks[0])]),
            )
        try:
            reply = self.send(values, stream, ask and is_serializable(self, values), **options)
        except Exception as error:
            reply = type(error).__name__
        if isinstance(values, list) and len(values) > 1:  # this must not reach the receiver
            values[1].append("later") if type(values[1]) is list else values.clear()
        self.note("replied", [label, stream, reply])

    def report_at_random(self, rng, number):
        kind = rng.random()
        if kind < 0.05:
            self.say(f"seeded log {number} é", rng.randrange(5))
        elif kind < 0.07:
            os.write(1, b"seeded print %d\n" % number)
        elif kind < 0.09:
            self.measure(f"metric{number}", number / 2)


def is_serializable(component, values):
    """pystorm waits for ever for the task ids of an emit that it could not send."""
    try:
        return not IS_PYSTORM or bool(component.serializer.serialize_dict({"tuple": values}))
    except Exception:
        return False


class Source(Actor):
    def next_tuple(self):
        number = self.count = self.count + 1
        if number > self.conf["test.count"]:
            if number == self.conf["test.count"] + 1:
                self.note("done", None)
            return
        rng, text = self.rng(number), str(number)
        ids = [
            text,
            number,
            (number, text),
            [text, (1,)],
            {"n": number},
            number + 0.5,
            f"é{number}",
            None,
        ]
        self.report_at_random(rng, number)
        if rng.random() < 0.2:
            self.emit_at_random(rng, f"s{number}", id=rng.choice(ids))
        if number <= BATCHED:
            self.send([number, rng.choice(PLAIN)], "batched", False, id=f"batched {number}")
        try:
            self.send([number, value(rng)], "work", False, id=rng.choice(ids))
        except Exception as error:
            self.note("raised", [number, type(error).__name__])

    nextTuple = next_tuple

    def ack(self, tup_id):
        self.note("heard", ["ack", repr(tup_id)])

    def fail(self, tup_id):
        self.note("heard", ["fail", repr(tup_id)])


class Worker(Actor):
    held = None

    def process(self, tup):
        number = tup.values[0]
        self.note_input("got", tup)
        rng = self.rng(number)
        self.report_at_random(rng, number)
        if (kind := rng.random()) < 0.05:
            thread = threading.Thread(target=self.act, args=[rng, number, tup])
            thread.start()
            thread.join()
        elif kind < 0.1:
            in_signal_handler(self.act, rng, number, tup)
        else:
            self.act(rng, number, tup)
        if self.is_automatic and rng.random() < 0.03 and self.conf["test.raises"]:
            raise ValueError(f"seeded error {number}")

    def act(self, rng, number, tup):
        if self.is_automatic:
            for index in range(rng.choice([0, 1, 1, 2, 5])):
                self.emit_at_random(rng, f"{self.name}{number}.{index}")
            return
        inputs = [tup, self.held] if self.held else [tup]
        for index in range(rng.choice([0, 1, 1, 2, 5])):
            anchors = rng.choice([[tup], [tup], (tup,), inputs, inputs, inputs[-1:], []])
            self.emit_at_random(rng, f"{self.name}{number}.{index}", anchors=anchors)
        is_kept = rng.random() < 0.2 and number < self.conf["test.count"] - 20
        self.held = inputs.pop(0) if is_kept else None
        for each in inputs:
            finish = rng.choice([[self.ack]] * 12 + [[self.fail, self.ack], [self.ack, self.fail]])
            for call in finish:
                call(each)
        if inputs and rng.random() < 0.1:  # too late to be anchored
            with contextlib.suppress(TypeError):  # storm.py before 1.1.1 cannot write anchors
                self.send([f"{self.name}{number} late!", 0], None, False, anchors=inputs[:1])
        if inputs and self.held and rng.random() < 0.3:  # too late for all but one of its anchors
            self.emit_at_random(rng, f"{self.name}{number}.late", anchors=[*inputs, self.held])


def in_signal_handler(function, *arguments):
    """Call it from a handler, which then ends a wait by raising."""

    def handle(*_):
        function(*arguments)
        raise TimeoutError

    signal.signal(signal.SIGALRM, handle)
    with contextlib.suppress(TimeoutError):
        signal.setitimer(signal.ITIMER_REAL, 0.0005)
        while True:  # a signal that comes just before a sleep does not end it
            time.sleep(0.05)


class Batcher(Actor):
    """It starts on its batches once it has every tuple, so that timing cannot change them."""

    has_ticked = False

    def group_key(self, tup):
        self.note_input("got", tup)
        self.count += 1
        return (tup.values[0] - 1) // IN_A_BATCH

    def note_tick(self, tick):
        if not self.has_ticked:
            self.has_ticked = True
            self.note_input("tick", tick)

    def process_batch(self, key, tups):
        if not tups:  # pystorm keeps the key of a batch that has raised
            return
        rng = self.rng(key)
        self.say(f"seeded log {key}", 2)
        self.measure(f"metric{key}", len(tups))
        for tup in tups:
            anchors = rng.choice([self.whole_batch(tups), [tup], [tup], []])
            self.emit_at_random(rng, f"{self.name}{tup.values[0]}", anchors=anchors)
        # An exception would end a tickless bolt's only batching thread.
        if key % 7 == 3 and self.conf["test.raises"] and self.name != "tickless":
            raise ValueError(f"seeded error {key}")


def on_pystorm():
    pystorm = __import__(LIBRARY.split()[0])

    class Common:
        exit_on_exception = False

        def __init__(self):
            super().__init__(serializer="msgpack" if LIBRARY.endswith("msgpack") else "json")

        def say(self, text, level):
            self.log(text, ["trace", "debug", "info", "warn", "error"][level])
            self.logger.warning(text)

        def measure(self, name, value):
            self.report_metric(name, value)

    class Spout(Common, Source, pystorm.Spout):
        def send(self, values, stream, ask, id=None, task=None):
            return self.emit(values, id, stream, task, ask)

    class Automatic(Common, Worker, pystorm.Bolt):
        is_automatic = True

        def send(self, values, stream, ask, anchors=None, task=None):
            return self.emit(values, stream, anchors, task, ask)

    class Manual(Automatic):
        is_automatic = auto_ack = auto_anchor = False

    class Batches(Common, Batcher):
        secs_between_batches, whole_batch = 0.05, staticmethod(lambda tups: None)

        def send(self, values, stream, ask, anchors=None, task=None):
            return self.emit(values, stream=stream, anchors=anchors, direct_task=task)

        def process_tick(self, tick):
            self.note_tick(tick)
            super().process_tick(tick)

        def process_batches(self):
            if self.count == BATCHED and self.has_ticked:
                super().process_batches()

    class Batching(Batches, pystorm.BatchingBolt):
        pass

    class Tickless(Batches, pystorm.TicklessBatchingBolt):
        pass

    return Spout, Automatic, Manual, Batching, Tickless


def on_storm_py():
    if LIBRARY.endswith("json"):
        sys.modules["simplejson"] = None  # so that it falls back on the standard library
    import storm
    from storm import emit

    class Common:
        say, measure = staticmethod(storm.log), staticmethod(storm.rpcMetrics)

        def send(self, values, stream, ask, task=None, **options):
            if task:
                return storm.emitDirect(task, values, stream, **options)
            return emit(values, stream, **options)

    class Spout(Common, Source, storm.Spout):
        pass

    class Automatic(Common, Worker, storm.BasicBolt):
        is_automatic = True

    class Manual(Common, Worker, storm.Bolt):
        is_automatic = False
        ack, fail = staticmethod(storm.ack), staticmethod(storm.fail)

    class Batching(Common, Batcher, storm.Bolt):
        batches, whole_batch = collections.defaultdict(list), list

        def process(self, tup):
            if tup.stream != "__tick":
                return self.batches[self.group_key(tup)].append(tup)
            self.note_tick(tup)
            while self.count == BATCHED and self.batches:
                key, tups = self.batches.popitem()
                try:
                    self.process_batch(key, tups)
                    list(map(storm.ack, tups))
                except ValueError as error:
                    storm.reportError(repr(error))
                    list(map(storm.fail, tups))

    return Spout, Automatic, Manual, Batching


def sink():
    def send(message):
        print(json.dumps(message), "end", sep="\n", flush=True)

    messages = (json.loads(line) for line in sys.stdin if line != "end\n")
    handshake, actor = next(messages), Actor()
    actor.initialize(handshake["conf"], handshake["context"])
    send({"pid": os.getpid()})
    for each in messages:
        if each["stream"] == "__heartbeat":
            send({"command": "sync"})
        else:
            actor.note(
                "got", [each["comp"], each["stream"], each["tuple"][0], ascii(each["tuple"])]
            )
            send({"command": "fail" if each["tuple"][0].endswith("!") else "ack", "id": each["id"]})


def main(role):
    if role == "sink":
        return sink()
    kinds = on_pystorm() if IS_PYSTORM else on_storm_py()
    {each.__name__.lower(): each for each in kinds}[role]().run()
