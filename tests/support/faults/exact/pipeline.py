"""Feeds the exact pipeline by the clock, builds its topology, and reads what its sinks have.

Without Kafka, the orders come from files too, there are two sinks, and `parse` is never in Java.
"""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults.exact import audit, components
from faults.exact.components import RECORD, ROW, Count, Join, Sums
from faults.exact.records import RATE, SIDES, SPLITS, closing_records, records_of
from faults.exact.servers import KAFKA
from faults.versions import Version, java_object
from squall import Grouping, ShellBolt, Topology
from squall.connectors import FileSpout, JsonLinesBolt, KafkaBolt, KafkaSpout, SqlBolt
from squall.sdk.topology import import_name, model_of
from squall.thrift.topology import to_thrift

_FEED_SECS = 0.1
# It has no key, so that a row that is written twice stays there twice.
_TABLE = "CREATE TABLE results (kind text, key text, place bigint, value bigint)"
_LATEST = f"""SELECT max(place) FROM results WHERE kind LIKE 'count %'
    GROUP BY kind, place % {SPLITS}"""


class Pipeline:
    def __init__(self, servers, folder):
        self._servers = servers
        self._inputs, self._outputs = folder / "input", folder / "output"
        self._inputs.mkdir()
        self._producer = None
        if servers.broker:
            with servers.space.entered():
                for topic in "orders", "results":
                    servers.broker.create(topic, SPLITS)
                self._producer = servers.broker.producer()
        servers.results.execute(_TABLE)
        self.offered = 0  # numbers
        self._expected = set()
        self._is_ending = threading.Event()
        self._feeder = ThreadPoolExecutor(1)

    def __enter__(self):
        self._feeding = self._feeder.submit(self._feed)
        return self

    def __exit__(self, *_):
        self._is_ending.set()
        self._feeder.shutdown()

    def _feed(self):
        """Evenly, because a split that falls silent would stop holding event time back."""
        began_at = time.monotonic()
        while not self._is_ending.wait(_FEED_SECS):
            due = int((time.monotonic() - began_at) * RATE)
            self._write(each for number in range(self.offered, due) for each in records_of(number))
            self.offered = due
        self._write(closing_records(self.offered))

    def _write(self, records):
        for record in records:
            line, split = json.dumps(record), record.number % SPLITS
            if self._producer is not None and record.side == "orders":
                self._producer.produce("orders", line, partition=split)
            else:
                with (self._inputs / f"{record.side}-{split}.log").open("a") as file:
                    file.write(f"{line}\n")
        assert self._producer is None or not self._producer.flush(60)

    def end_input(self):
        self._is_ending.set()
        self._feeding.result()
        self._expected = audit.expected_rows(self.offered)

    def version(self, number, random):
        """Each has its own modules' names, and one or two tasks of each component."""

        def spec(kind, **options):
            return kind.spec(par=random.choice([1, 2]), **options)

        def namer(kind, where):
            is_own = kind.__module__ == components.__name__
            return f"exact{number}:{kind.__name__}" if is_own else import_name(kind, where)

        has_kafka, by_key = self._producer is not None, Grouping.fields("key")
        script = f"parse-{number}.py"
        specs = {side: spec(FileSpout, path=f"{self._inputs}/{side}-*.log") for side in SIDES}
        if has_kafka:
            specs["orders"] = spec(KafkaSpout, topics=["orders"], fields=["value"])
        shell = {"command": sys.executable, "script": script, "outputs": RECORD}
        parse = specs["parse"] = spec(ShellBolt, inputs=list(specs.values()), **shell)
        count = specs["count"] = spec(Count, inputs={parse: by_key})
        join = specs["join"] = spec(Join, inputs={count[side]: by_key for side in SIDES})
        sums = specs["sums"] = spec(Sums, inputs={join["paid"]: by_key})
        rows = [count, join, sums]
        specs["sql"] = spec(SqlBolt, inputs=rows, url=self._servers.results.url, table="results")
        specs["files"] = spec(JsonLinesBolt, inputs=rows, folder=str(self._outputs), roll_secs=2)
        if has_kafka:
            specs["kafka"] = spec(KafkaBolt, inputs=rows, topic="results")
        model = model_of(type("Exact", (Topology,), specs), namer=namer)
        files = {
            f"exact{number}.py": Path(components.__file__).read_text(),
            script: Path(__file__).with_name("parse.py").read_text(),
        }
        conf = {"topology.state.url": self._servers.state.url, "kafka.bootstrap.servers": KAFKA}
        children = {each.id: each.argv[-1] for each in model.components}
        topology = to_thrift(model)
        if has_kafka and random.random() < 0.5:
            topology.bolts["parse"].bolt_object = java_object("parse").code
            del children["parse"]
        return Version(topology, files, conf, children, workers=2)

    def behind(self, offered):
        """None once the counts in SQL have come that far in every split."""
        latest = [place for (place,) in self._servers.results.execute(_LATEST)]
        if len(latest) < len(SIDES) * SPLITS or min(latest) < offered - SPLITS:
            return f"the counts in SQL have reached {latest} of {offered}"
        return None

    def missing(self):
        """None once every sink has all its rows. Call `end_input` first."""
        lost = audit.findings(self._expected, self._sinks())["rows lost"]
        return f"{len(lost)} rows are missing, such as {lost[0]}" if lost else None

    def findings(self):
        state, letters = self._servers.state, []
        if state.execute("SELECT to_regclass('squall_dead_letters')") != [(None,)]:
            letters = state.execute("SELECT component, reason FROM squall_dead_letters")
        return audit.findings(self._expected, self._sinks()) | {"dead letters": letters}

    def counts(self):
        return {"exact records": len(SIDES) * self.offered, "rows a sink": len(self._expected)}

    def _sinks(self):
        finished = self._outputs.glob("[!._]*.jsonl")
        lines = {"files": [line for each in finished for line in each.read_text().splitlines()]}
        if broker := self._servers.broker:
            with self._servers.space.entered():
                lines["Kafka"] = [each.value() for each in broker.read("results")]
        return {
            "SQL": self._servers.results.execute("SELECT * FROM results"),
            **{
                sink: [tuple(map(json.loads(line).get, ROW)) for line in each]
                for sink, each in lines.items()
            },
        }
