"""Seeded fuzzing of what reads the network: it takes its input or refuses it, and nothing else."""

import asyncio
import random
import tracemalloc
from contextlib import contextmanager

import msgspec
from thriftpy2.thrift import TMessageType

import wire
from records import deployment
from squall.cluster.net.frames import Frames, frame
from squall.cluster.protocol.messages import Desired, DrpcNews, Heartbeat, Report, SupervisorHello
from squall.cluster.store.records import Slot
from squall.stream.errors import InvalidTopologyError
from squall.thrift import codec
from squall.thrift.class_file import read_class
from squall.thrift.extent import Extent
from squall.thrift.idl import storm
from squall.thrift.java import serialized_code
from squall.thrift.server import ThriftServer
from squall.thrift.topology import from_thrift
from topologies import bolt, spout, to_thrift

ROUNDS = 1500
EDGES = [b"\0", b"\xff", b"\x7f\xff\xff\xff", b"\xff\xff\xff\xff", b"\x80\0\0\0", b"\0\0\0\0"]


def mutants(*samples):
    chance = random.Random(0)
    for _ in range(ROUNDS):
        data = bytearray(chance.choice(samples))
        for _ in range(chance.choice([1, 1, 2, 5])):
            at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
            piece = data[other : other + chance.randrange(12)] * chance.choice([1, 1, 200])
            new = chance.choice([chance.choice(EDGES), chance.randbytes(1), piece, b""])
            data[at : at + chance.choice([len(new), len(new), 0, 3])] = new
        yield bytes(data)


def pieces(data):
    size = random.Random(data).choice([1 + len(data) // 50, 7 + len(data) // 5, len(data) + 1])
    return [data[start : start + size] for start in range(0, len(data), size)]


@contextmanager
def in_little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def submit_call():
    topology = to_thrift({"spout": spout(), "b": bolt(inputs={"spout": ["value"]})})
    arguments = storm.Squall.submitTopology_args("name", "jar", "{}", topology)
    return codec.framed("submitTopology", TMessageType.CALL, 7, arguments)


class Transport(asyncio.Transport):
    def __init__(self):
        self.written, self.closed = b"", False

    def write(self, data):
        self.written += data

    def close(self):
        self.closed = True

    def is_closing(self):
        return self.closed

    def can_write_eof(self):
        return False

    def resume_reading(self):
        pass


class Handler:
    accepted = 0

    def submitTopology(self, name, location, conf, topology):
        if topology:
            from_thrift(topology, lambda *_: None)
            self.accepted += 1


def test_thrift_requests():
    handler, good = Handler(), submit_call()
    errors = {InvalidTopologyError: storm.InvalidTopologyException}
    server = ThriftServer(storm.Squall, [handler], errors, 1 << 20)

    async def answer_all():
        for data in mutants(good, good[4:]):
            connection, transport = server.new_connection(), Transport()
            connection.connection_made(transport)
            for piece in pieces(data):
                connection.data_received(piece)
            connection.eof_received()
            connection.connection_lost(None)
            assert b"Internal error" not in transport.written, data
            assert transport.closed or transport.written, data

    asyncio.run(answer_all())
    assert 0 < handler.accepted < ROUNDS and server.held_bytes == 0


def test_a_messages_end_is_found_at_its_last_byte_and_no_sooner():
    message, so_far = submit_call()[4:], bytearray()
    extent = Extent(so_far, 1 << 20)
    for byte in message:
        assert extent.size() is None
        so_far.append(byte)
    so_far += b"the next"
    assert extent.size() == len(message)


@in_little_memory()
def test_messages_between_daemons():
    slot = Slot("id", "host", 1)
    report = Report(topology_id="t", epoch=1, slot=slot, started_at=0.0, ready=frozenset({1}))
    samples = [
        SupervisorHello("id", "host", (1, 2), 0.0),
        Heartbeat((report,)),
        Desired((deployment(),)),
        DrpcNews([("1", b"result")], grants={1: ("f", 2)}),
    ]
    expected, outcomes = SupervisorHello | Heartbeat | Desired | DrpcNews, set()
    bodies = [frame(each)[4:] for each in samples]
    nested = msgspec.msgpack.encode({"type": "Heartbeat", "x": 0})[:-1] + b"\x91" * 100_000
    inputs = [*mutants(*map(frame, samples)), *map(wire.framed, [*mutants(*bodies), nested])]
    for data in inputs:
        frames = Frames(expected)
        try:
            messages = [each for piece in pieces(data) for each in frames.feed(piece)]
        except ConnectionError:
            outcomes.add("refused")
        else:
            assert all(isinstance(each, expected) for each in messages)
            outcomes.update(map(type, messages))
    assert len(outcomes) == len(samples) + 1


def utf(text):
    return len(text).to_bytes(2) + text.encode()


def test_class_files():
    pool = b"\1" + utf("execute") + b"\7\0\1" + b"\5" + bytes(8) + b"\x0f\0\0\0"
    member = b"\0\1\0\1\0\1\0\1" + b"\0\1" + wire.framed(b"code")
    good = b"\xca\xfe\xba\xbe" + bytes(4) + b"\0\6" + pool + bytes(6) + b"\0\1\0\2"
    good += (b"\0\1" + member) * 2
    assert read_class(good) == (["execute"], {"execute"}, set())
    with in_little_memory():
        for data in mutants(good):
            try:
                assert isinstance(read_class(data).methods, set)
            except ValueError as error:
                assert str(error) == "not a class file"


def test_serialized_objects():
    def described(name, fields=b"\0\0", flags=b"\2"):
        return b"r" + utf(name) + bytes(8) + flags + fields + b"xp"

    fields = b"\0\2[" + utf("command") + b"t" + utf("[Ljava/lang/String;")
    fields += b"L" + utf("env") + b"t" + utf("Ljava/util/Map;")
    good = b"\xac\xed\0\5s" + described("org.apache.storm.task.ShellBolt", fields)
    good += (
        b"u" + described("[Ljava.lang.String;") + wire.number(2) + b"t" + utf("a") + b"t" + utf("b")
    )
    good += b"s" + described("java.util.HashMap", flags=b"\3") + b"w\x08" + bytes(8)
    good += b"t" + utf("K") + b"t" + utf("V") + b"x"
    assert serialized_code("bolt", good).argv == ("a", "b")
    with in_little_memory():
        for data in mutants(good):
            try:
                assert all(isinstance(each, str) for each in serialized_code("bolt", data).argv)
            except InvalidTopologyError as error:
                assert "MemoryError" not in str(error)
