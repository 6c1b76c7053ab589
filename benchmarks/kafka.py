"""Time a keyed count from Kafka to Kafka on Squall, Quix Streams and Bytewax.

Each system reads a topic that is already full, keeps its counts on disk, and writes one record for
each that it reads. Time runs from the first record that it writes to the last. With transactions,
the first write comes late, so time runs from the first record read. Then come Squall's latency at a
steady rate, and its spout and bolt alone.
"""

import argparse
import json
import os
import platform
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median, quantiles
from typing import Any, NamedTuple

import psutil
from confluent_kafka import TopicPartition
from rich import box
from rich.console import Console
from rich.table import Table

from harness import peers
from harness.broker import KAFKA_VERSION, Broker
from harness.daemons import LOOPBACK, Daemons, RoundError, free_ports
from harness.memory import PeakMemory
from harness.systems import SQUALL

FILES = Path(__file__).resolve().with_name("kafka_files")
QUIX, BYTEWAX = "quixstreams==3.28.1", peers.BYTEWAX
KEYS, PARTITIONS, VALUE = 1000, 4, b"x" * 100
WARM_UP_RECORDS = 300_000
BATCHED = {"kafka.batch.size": 500}


@dataclass(frozen=True)
class Job:
    """The topics and the size of one measurement."""

    daemons: Daemons
    servers: str
    source: str
    sink: str
    records: int

    def start_peer(self, name: str, requirement: str, *arguments: str | Path) -> None:
        variables = {"SERVERS": self.servers, "SOURCE": self.source, "SINK": self.sink}
        variables["PYTHONPATH"] = os.pathsep.join(map(str, [peers.packages(requirement), FILES]))
        settings = [f"{key}={value}" for key, value in variables.items()]
        self.daemons.start(name, ["env", *settings, sys.executable, "-S", "-B", *arguments])


def squall(file: str, conf: Mapping[str, object], job: Job) -> None:
    own = {
        "kafka.bootstrap.servers": job.servers,
        "kafka.topics": job.source,
        "kafka.topic": job.sink,
        "benchmark.records": job.records,
        "benchmark.tally": str(job.daemons.folder / "tally"),
    }
    options = [w for k, v in (own | dict(conf)).items() for w in ("-c", f"{k}={json.dumps(v)}")]
    job.daemons.start("squall", [SQUALL, "run", FILES / file, *options])


def flow(is_eager: bool, job: Job) -> None:
    (project := job.daemons.folder / "project").mkdir()
    topics = {"servers": job.servers, "source": job.source, "sink": job.sink}
    settings = {**topics, "eager": is_eager, "tally": str(job.daemons.folder / "tally")}
    (project / "job.json").write_text(json.dumps(settings))
    job.daemons.start("squall", [SQUALL, "run", shutil.copy(FILES / "on_flow.py", project)])


def quix(processes: int, job: Job) -> None:
    for number in range(processes):
        job.start_peer(f"quix-{number}", QUIX, FILES / "on_quix.py", str(number))


def bytewax(processes: int, job: Job) -> None:
    state = job.daemons.folder / "state"
    state.mkdir()
    prepare = [sys.executable, "-S", "-m", "bytewax.recovery", str(state), str(processes)]
    subprocess.run(prepare, env={"PYTHONPATH": str(peers.packages(BYTEWAX))}, check=True)
    addresses = ";".join(f"{LOOPBACK}:{port}" for port in free_ports(processes))
    for number in range(processes):
        cluster = ["-i", str(number), "-a", addresses] if processes > 1 else []
        run = ["-m", "bytewax.run", "on_bytewax:flow", "-r", str(state), "-s", "1", "-b", "0"]
        job.start_peer(f"bytewax-{number}", BYTEWAX, *run, *cluster)


Start = Callable[[Job], None]
SYSTEMS: dict[str, Start] = {
    "flow-eager": partial(flow, True),
    "flow-once": partial(flow, False),
    "squall-eager": partial(squall, "on_squall.py", {"kafka.eager": True}),
    "squall-once": partial(squall, "on_squall.py", {}),
    "quix-1": partial(quix, 1),
    "quix-2": partial(quix, 2),
    "bytewax-1": partial(bytewax, 1),
    "bytewax-2": partial(bytewax, 2),
}
LATENCIES: dict[str, Start] = {
    "latency-eager": SYSTEMS["squall-eager"],
    "latency-once": SYSTEMS["squall-once"],
}
PARTS: dict[str, Start] = {
    "spout": partial(squall, "only_spout.py", BATCHED),
    "spout-unbatched": partial(squall, "only_spout.py", {}),
    "bolt": partial(squall, "only_bolt.py", {}),
}
ALL = SYSTEMS | LATENCIES | PARTS


class Figures(NamedTuple):
    """The broker's CPU and memory do not count."""

    rate: float  # records a second
    cpu: float  # microseconds a record
    megabytes: float  # at the peak


class Bench:
    """Runs jobs against one broker, and checks their output."""

    def __init__(self, folder: Path, broker: Broker) -> None:
        self._folder, self._broker = folder, broker
        self._numbers = count()
        self._sources: dict[int, Counter[bytes]] = {}

    def _source(self, records: int) -> str:
        topic = f"in-{records}"
        if records not in self._sources:
            keys = random.Random(0).choices([b"user-%d" % n for n in range(KEYS)], k=records)
            self._broker.write(self._broker.create(topic, PARTITIONS), ((k, VALUE) for k in keys))
            self._sources[records] = Counter(keys)
        return topic

    def run(self, name: str, records: int) -> Figures:
        sink = f"out-{next(self._numbers)}"
        self._broker.create(sink, PARTITIONS, {"message.timestamp.type": "LogAppendTime"})
        (folder := self._folder / sink).mkdir()
        source, tally = self._source(records), folder / "tally"
        assert self._broker.process
        with (
            Daemons(folder) as daemons,
            closing(self._broker.consumer()) as watcher,
            PeakMemory(ignored=[self._broker.process.pid]) as memory,
        ):

            def written() -> int:
                time.sleep(0.1)  # poll rarely, to leave the CPU to the system under test
                ends = [TopicPartition(sink, number, -1) for number in range(PARTITIONS)]
                return sum(each.offset for each in watcher.offsets_for_times(ends, 60))

            def committed() -> list[Any]:
                """Offsets also count the ends of transactions, so a few may still be missing."""
                return found if len(found := self._broker.read(sink)) >= records else []

            ALL[name](Job(daemons, self._broker.address, source, sink, records))
            if name.startswith("spout"):
                text = daemons.wait_for("the tally", lambda: tally.exists() and tally.read_text())
            else:
                daemons.wait_for("the last record", lambda: written() >= records, 300)
                messages = daemons.wait_for("the commit", committed)
            cpu = self._cpu_secs()
        if name.startswith("spout"):
            *totals, secs = json.loads(text)
            is_right = totals == [records, records * len(VALUE)]
        else:
            times = [each.timestamp()[1] for each in messages]
            began = float(tally.read_text()) if name.endswith("-once") else min(times) / 1000
            secs = max(times) / 1000 - began
            is_right = self._is_right(name, messages, records)
        if not is_right:
            raise RoundError(f"wrong result from {name}")
        return Figures(records / secs, cpu / records * 1e6, memory.megabytes)

    def latencies(self, name: str, rate: int, secs: float) -> list[float]:
        """Seconds from when each record is due until its committed count has been read."""
        source, sink = (self._broker.create(f"{name}-{end}", PARTITIONS) for end in ("in", "out"))
        (folder := self._folder / name).mkdir()
        total, producer = int(rate * secs), self._broker.producer()
        settings = {"isolation.level": "read_committed", "fetch.wait.max.ms": 10}
        with (
            Daemons(folder) as daemons,
            closing(self._broker.consumer(settings=settings)) as reader,
        ):
            reader.assign([TopicPartition(sink, number, 0) for number in range(PARTITIONS)])
            ALL[name](Job(daemons, self._broker.address, source, sink, total))
            self._broker.write(source, [(b"first", VALUE)])
            daemons.wait_for("the first count", lambda: reader.poll(0.1))
            began, sent, found = time.monotonic(), 0, dict[int, float]()
            while len(found) < total:
                if (elapsed := time.monotonic() - began) > secs + 60:
                    raise RoundError(f"{name} has not written every count")
                while sent < min(total, elapsed * rate):
                    producer.produce(source, VALUE, b"%d" % (sent % KEYS))
                    sent += 1
                producer.poll(0)
                messages: list[Any] = reader.consume(10_000, 0.002)
                elapsed = time.monotonic() - began
                for each in messages:
                    number = (int(each.value()) - 1) * KEYS + int(each.key())
                    if number in found or number >= sent:
                        raise RoundError(f"wrong result from {name}")
                    found[number] = elapsed - number / rate
        return list(found.values())

    def _is_right(self, name: str, messages: list[Any], records: int) -> bool:
        if name == "bolt":
            return sorted(int(each.key()) for each in messages) == list(range(records))
        counts = defaultdict(list)
        for each in messages:
            counts[each.key()].append(int(each.value()))
        return counts == {k: list(range(1, n + 1)) for k, n in self._sources[records].items()}

    def _cpu_secs(self) -> float:
        total, broker = 0.0, self._broker.process
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:2]) if broker and process.pid != broker.pid else 0
        return total


def compare(bench: Bench, runs: list[tuple[str, int]], rounds: int) -> None:
    results = defaultdict(list)
    for number in range(1, rounds + 1):
        for name, records in runs:
            rate, cpu, _ = figures = bench.run(name, records)
            results[name, records].append(figures)
            print(f"Round {number}: {name}, {rate:,.0f} a second, {cpu:.1f} µs", file=sys.stderr)
    rates = {run: [each.rate for each in own] for run, own in results.items()}
    rivals = [median(rates[run]) for run in runs if run[0].startswith(("quix", "bytewax"))]
    headings = "", "records", "a second: median (min-max)", "CPU a record with start-up, µs"
    table = Table(
        *headings, "peak MB", *["over the fastest rival"] * bool(rivals), box=box.SIMPLE_HEAD
    )
    for run, own in rates.items():
        spread = f"{median(own):,.0f} ({min(own):,.0f}-{max(own):,.0f})"
        _, cpu, megabytes = map(median, zip(*results[run], strict=True))
        ratio = [f"{median(own) / max(rivals):.2f}"] if rivals else []
        table.add_row(run[0], f"{run[1]:,}", spread, f"{cpu:.1f}", f"{megabytes:,.0f}", *ratio)
    Console(width=200).print(table)


def show_latencies(bench: Bench, names: list[str], rate: int, secs: float) -> None:
    table = Table("", "a second", "median, ms", "99th percentile, ms", box=box.SIMPLE_HEAD)
    for name in names:
        percentiles = quantiles(bench.latencies(name, rate, secs), n=100)
        table.add_row(name, f"{rate:,}", *(f"{percentiles[n - 1] * 1000:,.0f}" for n in (50, 99)))
    Console(width=200).print(table)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--only", default=",".join(ALL), help="what to run")
    parser.add_argument("--records", type=int, default=300_000, help="records to count")
    parser.add_argument(
        "--part-records",
        type=int,
        default=100_000,
        help="records for the spout and bolt alone; a second run has ten times as many",
    )
    parser.add_argument("--rounds", type=int, default=3, help="rounds of the keyed count")
    parser.add_argument("--rate", type=int, default=10_000, help="records a second, for latency")
    parser.add_argument("--secs", type=int, default=20, help="how long latency is measured")
    arguments = parser.parse_args()
    names = arguments.only.split(",")
    if unknown := set(names) - set(ALL):
        parser.error(f"--only takes {', '.join(ALL)}, and not {', '.join(unknown)}")
    if min(arguments.records, arguments.part_records) < 20_000 or arguments.rounds < 1:
        parser.error("at least one round of at least 20,000 records is needed")
    if arguments.rate < 100 or arguments.secs < 1:
        parser.error("latency needs at least 100 records a second, for at least a second")
    print(
        f"Kafka {KAFKA_VERSION}, {QUIX}, {BYTEWAX}. "
        f"Machine: {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}."
    )
    folder = Path(tempfile.mkdtemp(prefix="squall-bench-"))
    try:
        with Daemons(folder), Broker(folder / "broker", *free_ports(2)) as broker:
            broker.start()
            bench = Bench(folder, broker)
            bench.run("flow-eager", min(arguments.records, WARM_UP_RECORDS))  # for the broker's JIT
            if systems := [(name, arguments.records) for name in SYSTEMS if name in names]:
                compare(bench, systems, arguments.rounds)
            if steady := [name for name in LATENCIES if name in names]:
                show_latencies(bench, steady, arguments.rate, arguments.secs)
            sizes = arguments.part_records, 10 * arguments.part_records
            if parts := [(name, size) for name in PARTS if name in names for size in sizes]:
                compare(bench, parts, 1)
    except (RoundError, peers.PeerError) as error:
        sys.exit(f"{error}. The logs are kept in {folder}")
    except KeyboardInterrupt:
        shutil.rmtree(folder)
        sys.exit(128 + signal.SIGINT)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
