"""Damaged input to the parsers: a result or a clear refusal, in little time and memory."""

import json
from datetime import datetime
from pathlib import Path
from unittest.mock import Mock

import msgpack
import pytest

from hostile import capped, damaged, fuzz, pieces
from squall.cli.config import check_conf
from squall.cli.submit import checked
from squall.cluster.host.log_files import Log, read_logs
from squall.cluster.host.log_query import LogQuery
from squall.cluster.net.frames import frame
from squall.cluster.protocol.messages import LogReply
from squall.cluster.settings.keys import TopologySettings
from squall.cluster.settings.masking import Scrubber
from squall.multilang.shell import messagepack
from squall.multilang.shell.bolt import ShellBoltSession
from squall.multilang.shell.framing import END
from squall.multilang.shell.spout import ShellSpoutSession
from squall.multilang.shell.spout_quirks import SpoutQuirks
from squall.multilang.task import Task
from squall.projects.flux.file import Filters
from squall.projects.flux.reader import read_flux
from squall.projects.yaml_file import parse_yaml, read_mapping
from squall.stream import python_values, values
from squall.stream.batch import Batch, BatchQueue
from squall.stream.counters import new_counters
from squall.stream.errors import BadMessageError, SquallError
from squall.stream.exchange import Exchange
from squall.stream.router import Router
from squall.stream.topology import Component, Grouping, Input, Stream, Topology
from squall.worker.journal import TaskJournal
from squall.worker.watch import numbers

ROOT = Path(__file__).parents[2]
STREAMS = {"default": Stream(("n",))}
TOPOLOGY = Topology(
    (
        Component("spout", "spout", ("x",), STREAMS),
        Component("bolt", "bolt", ("x",), STREAMS, (Input("spout"),)),
        Component(
            "sink",
            "bolt",
            ("x",),
            inputs=tuple(
                Input(each, grouping=Grouping.FIELDS, fields=("n",)) for each in ("spout", "bolt")
            ),
        ),
    )
)
TASKS = {1: "bolt", 2: "sink", 3: "sink", 4: "spout"}
ODD = [None, True, 0, -1, 2, 1.5, 2**63, float("nan"), "", "default", "é\n", [], [[]], {"a": {}}]
ODD_IN_JSON = [*ODD, 10**400, "\ud800", "9" * 5000, "²"]
ODD_IN_MSGPACK = [*ODD, b"\xff", {1: 2}, {b"k": b""}, msgpack.ExtType(1, b""), msgpack.Timestamp(1)]
JSON_WORDS = [END, b"end", b"[", b"{", b'"', b"\\", b"\\ud800", b"\t", b"\r", b"1e999", b'"pid"']
MSGPACK_WORDS = [b"\x91", b"\x81", b"\xc1", b"\xd6\xff", b"\xdd\0\x10\0\0", b"\xdf\0\x01\0\0"]


def new_task(number, exchange):
    component, settings = TOPOLOGY.component(TASKS[number]), TopologySettings()
    journal = TaskJournal(Mock(scrubber=Scrubber()), component.id, settings)
    router = Router(number, component, settings.max_tuple_bytes, new_counters(), journal.warn)
    router.connect(TOPOLOGY, TASKS, TASKS)
    return Task(number, TASKS, settings, exchange, router, new_counters(), journal, active=True)


def message(chance, tuple_id, odd):
    made = chance.choice(
        [
            {"command": "emit", "tuple": [chance.choice(odd)], "anchors": [tuple_id], "id": 7},
            {"command": "emit", "tuple": [1], "stream": "default", "task": 2, "need_task_ids": 1},
            {"command": chance.choice(["ack", "fail"]), "id": tuple_id},
            {"command": chance.choice(["log", "error"]), "msg": "text", "level": 3},
            {"command": "metrics", "name": "name", "params": {"a": 1}},
            {"command": "sync"},
        ]
    )
    if chance.random() < 0.5:
        made[chance.choice(list(made))] = chance.choice(odd)
    return made


@pytest.mark.parametrize("packed", [False, True], ids=["json", "msgpack"])
@pytest.mark.parametrize("role", ["spout", "bolt"])
def test_fuzzed_output_of_a_child_is_obeyed_or_reported(role, packed):
    def write(each):
        return msgpack.packb(each) if packed else json.dumps(each).encode() + END

    def attempt(chance):
        exchange = Exchange(TOPOLOGY, TASKS, pytest.fail)
        source, task = new_task(4, exchange), new_task(4 if role == "spout" else 1, exchange)
        exchange.queues[2].limit = exchange.queues[3].limit = 100
        source.emit("default", [0], None, (4,))
        exchange.deliver(source.router.flush())
        task.sample(1.0)
        session = (
            ShellSpoutSession(task, b"", 0, SpoutQuirks())
            if role == "spout"
            else ShellBoltSession(task, b"", 0)
        )
        if packed:
            session.use_msgpack()
        for each in {"pid": 1}, {"command": "sync"}:
            session.receive(write(each), 0)
            session.pump(0, True)
        tuple_id = str(session._backlog.sent) if role == "bolt" else "1"
        assert role == "spout" or tuple_id in session._held
        odd = ODD_IN_MSGPACK if packed else ODD_IN_JSON
        data = b"".join(write(message(chance, tuple_id, odd)) for _ in range(4))
        if chance.random() < 0.6:
            data = damaged(chance, data, MSGPACK_WORDS if packed else JSON_WORDS)
        try:
            for piece in pieces(chance, data):
                session.receive(piece, 1)
                session.pump(1, True)
                session.pulse(chance.choice([1, 100]))
        except BadMessageError:
            assert packed
            return "restarted"
        session.close()
        numbers(task.metrics)
        for batch in [*exchange.queues[2].batches, *exchange.queues[3].batches]:
            for payload in batch.payloads:  # one line, which the next bolt can read
                assert payload.splitlines() == [payload] and type(values.decode(payload)) is list
        return "reported" if task.journal.errors else "obeyed"

    assert fuzz(300, attempt) >= {"reported", "obeyed"}


@pytest.mark.parametrize("header", [b"\xdd\x04\0\0\0", b"\xdf\x02\0\0\0\0"])
def test_messagepack_allocates_nothing_for_what_is_only_declared(header):
    decoder = messagepack.Decoder(80 << 20)
    with capped(), pytest.raises(BadMessageError, match="unreadable"):
        decoder.feed(b"\x81\xa5tuple" + header * 2000)


def test_fuzzed_values_are_carried_unchanged():
    row = [*ODD_IN_JSON[:-2], b"bytes", datetime(2020, 1, 2), {"k": [b"", -0.0]}]

    def attempt(chance):
        line = python_values.encode_line(chance.sample(row, 4))
        text = damaged(chance, line, JSON_WORDS).replace(b"\t", b"").decode(errors="replace")
        try:
            expected = json.dumps(json.loads(text))
        except (ValueError, RecursionError):
            return "not JSON"
        payload = values.encode(values.decode(text.encode()))
        assert json.dumps(python_values.decode(payload)) == expected
        # A key goes to the same task however its JSON was spelt. `json` writes 1e999 as
        # Infinity, which is another value and not another spelling.
        spellings = [
            text.encode(),
            payload,
            *([] if "Infinity" in expected else [expected.encode()]),
        ]
        assert len({values.stable_hash([values.decode(each)]) for each in spellings}) == 1
        return "carried"

    assert fuzz(1000, attempt) == {"not JSON", "carried"}


def test_fuzzed_cuts_of_a_batch_keep_its_tuples_and_edges():
    def tally(batches):
        tuples, edges = [], {}
        for batch in batches:
            lines = iter(batch.payloads or batch.packed.splitlines())
            runs = batch.runs or [1] * batch.count
            for roots, edge, length in zip(batch.roots, batch.edges, runs, strict=True):
                tuples += [(next(lines), roots) for _ in range(length)]
                edges[roots] = edges.get(roots, 0) ^ edge
        return tuples, edges

    def attempt(chance):
        runs = [chance.choice([1, 1, 2, 9]) for _ in range(chance.randint(1, 6))]
        lines = [b'[%d,"%b"]\n' % (n, b"x" * chance.randrange(300)) for n in range(sum(runs))]
        roots = [tuple(range(chance.randrange(4))) for _ in runs]
        edges = [chance.getrandbits(64) for _ in runs]
        batch = Batch(1, 2, "s", roots=roots, edges=edges, runs=runs)
        batch.packed, batch.packed_count = b"".join(lines), len(lines)
        batch.measure()
        expected, queue, taken = tally([batch]), BatchQueue(), []
        queue.put(batch)
        while queue.count:
            most, size = chance.randint(1, 30), chance.randrange(5000)
            taken.append(queue.take_unopened(most, size))
            assert taken[-1].count <= most and (taken[-1].size <= size or taken[-1].count == 1)
        assert (tally(taken), queue.size) == (expected, 0)
        return len(taken) > 1

    assert fuzz(300, attempt) == {False, True}


YAML_WORDS = [
    *b"[ { ] &a *a <<: ? ! | ' \" \\U ~ 1:1 .5 0x _ -".split(),
    *b"${a} ${b[1]} .inf \xef\xbb\xbf \xff\xfe".split(),
    *(b" !!%b " % tag for tag in b"int float bool set omap pairs binary null seq map".split()),
    *(b": %b #" % value for value in b"[] {} [[]] null 1 -1 x {ref:1} 1e400 [{}]".split()),
    b": {ref: x} #",
    b": {reflist: 1} #",
]


def test_fuzzed_flux_and_yaml_files_are_read_or_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "tests/flux")
    sources = [ROOT / "tests/flux/main.yaml", ROOT / "examples/reach/topology.yaml"]
    path, properties = tmp_path / "flux.yaml", tmp_path / "filter"
    properties.write_text("a = 1\nb = [x, y]\n")

    def attempt(chance):
        path.write_bytes(damaged(chance, chance.choice(sources).read_bytes(), YAML_WORDS))
        try:
            if chance.random() < 0.2:
                check_conf(read_mapping(path), "file")
            else:
                checked(read_flux(path, properties), "file", {})
        except SquallError as error:
            assert str(error).startswith((str(path), "file"))
            return "refused"
        return "read"

    assert fuzz(150, attempt) == {"refused", "read"}


@pytest.mark.parametrize("text", ["1:" * 300 + "1.5", "1:" * 200_000 + "1", "[" * 100_000], ids=len)
def test_yaml_that_is_costly_to_read_is_refused(text):
    with capped(), pytest.raises(SquallError, match="not valid YAML"):
        parse_yaml(text, "file")


@pytest.mark.parametrize("text", ["!!map text", "!!set [a]", "!!set {[a]: b}"])
def test_a_yaml_tag_that_does_not_fit_its_value_is_refused(text):
    with pytest.raises(SquallError, match="line 1: not valid YAML"):
        parse_yaml(text, "file")


def test_filters_cannot_make_a_file_larger_than_the_limit():
    with capped(), pytest.raises(SquallError, match="larger than the limit of 4,194,304"):
        Filters({"a": "x" * 1_000_000}).apply("${a}" * 100_000, "file")


def test_fuzzed_logs_lose_no_line(tmp_path):
    path = tmp_path / "bolt-1.log"
    source = (
        b"2027-01-02 03:04:05.678 INFO text\n  more\n0001-01-01 00:00:00,000 WARN \xc3\xa9\n" * 3
    )

    def attempt(chance):
        data = damaged(chance, source, [b"9999", b"00", b"\r", "٣".encode(), b"x" * 9000])
        path.write_bytes(data)
        page = read_logs([Log(path, "host")], LogQuery(most=10_000), None)
        frame(LogReply(1, page))
        assert len(page.lines) == data.count(b"\n")
        assert read_logs([Log(path, "host")], LogQuery(search="text"), page.positions).lines == []
        return any(line.time > 0 for line in page.lines)

    assert True in fuzz(100, attempt)


def test_a_log_line_of_any_length_is_read_in_little_memory(tmp_path):
    path = tmp_path / "bolt-1.log"
    with path.open("wb") as file:
        file.write(b"before\nlong")
        file.seek(150 << 20)
        file.write(b"\nafter\n")
    with capped(megabytes=50):
        page = read_logs([Log(path, "host")], LogQuery(most=10), None)
    assert [line.text[:4] for line in page.lines] == ["befo", "long", "afte"]
