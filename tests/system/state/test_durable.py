"""State and windows on real workers, which are killed, updated and rescaled under load."""

import json
from collections import Counter

import pytest

from daemons import squall
from probes import Bolt, Numbers
from projects import write
from topologies import Part, Submitter, bolt, spout
from waiting import until

KEYS = 7


class Records(Numbers):
    def send(self, value):
        self.emit([value % 7, value, value // 10], tup_id=value)


class Rows(Bolt):
    def process(self, tup):
        self.note("got", list(tup.values))


def records():
    return spout(Records, streams={"default": ["key", "id", "time"]})


def stock(name, streams, conf):
    command = "squall-component", f"squall.state:{name}"
    return Part(command, {"spout": ["key"]}, streams, par=2, conf=conf)


def counter():
    conf = {"aggregate.key": "key", "aggregate.record.id": "id"}
    return stock("AggregateBolt", {"default": ["key", "count"]}, conf)


def finish(topology):
    topology.open("end")
    until(lambda: set(topology.acked()) == set(topology.notes("spout", "emit")), 60)
    return sorted(set(topology.acked()))


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_counts_and_windows_stay_exact(submit, cluster, store, request):
    database = request.getfixturevalue("database") if store == "postgresql" else None
    window = {"key": "key", "record.id": "id", "secs": 1, "time.field": "time", "select": "id"}
    window |= {"time.unit": "ms", "idle.secs": 1, "lag.secs": 1}
    topology = submit(
        {"topology.workers": 2, "topology.state.url": database and database.url},
        spout=records(),
        count=counter(),
        windows=stock(
            "WindowBolt",
            {"default": ["key", "start", "end", "ids"], "late": ["time", "values"]},
            {f"window.{name}": value for name, value in window.items()},
        ),
        counts=bolt(Rows, {"count": []}),
        lists=bolt(Rows, {"windows": []}),
        late=bolt(Rows, {("windows", "late"): []}),
    )
    for component in "counts", "lists":  # which are on different workers
        topology.keeps_flowing()
        topology.worker_of(component).kill()
    topology.keeps_flowing()
    rescaled = cluster.squall(
        "rebalance", topology.name, "--tasks", "count=3", "--tasks", "windows=1"
    )
    assert rescaled.returncode == 0, rescaled.stderr
    topology.keeps_flowing()
    if database:
        database.server.stop()
        topology.error("count", "connection")
        database.server.start()
        topology.keeps_flowing()
    ids = finish(topology)

    def windows():
        """These sinks can get a result twice, but never two different ones for a window."""
        results = {(key, start, *each) for key, start, _, each in topology.notes("lists", "got")}
        late = {values["id"] for _, values in topology.notes("late", "got")}
        return sorted([*late, *(number for each in results for number in each[2:])])

    until(lambda: len(windows()) >= len(ids), 60)
    assert windows() == ids
    assert dict(topology.notes("counts", "got")) == Counter(number % KEYS for number in ids)


def test_state_outlasts_a_kill_until_it_is_cleared(submit, cluster):
    first = submit(spout=records(), count=counter())
    first.keeps_flowing()
    counts = Counter(number % KEYS for number in finish(first))
    first.drain()
    shown = cluster.squall("state", "show", first.name, "count").stdout
    assert shown.splitlines() == [f"[{key}] {{'count()': {counts[key]}}}" for key in range(KEYS)]

    again = submit(
        name=first.name, spout=records(), count=counter(), sink=bolt(Rows, {"count": []})
    )
    key, count = again.notes("sink", "got", 1)[0]
    assert count == counts[key]  # the same ids again
    assert cluster.squall("state", "clear", first.name, input="n\n").returncode == 1
    assert "count      7" in cluster.squall("state", "show", first.name).stdout
    assert cluster.squall("state", "clear", first.name, "--yes").returncode == 0
    until(lambda: [key, 1] in again.notes("sink", "got"))
    assert "Found no state of absent" in cluster.squall("state", "show", "absent").stderr


def test_a_zookeeper_cluster_asks_for_a_database(host, tmp_path):
    cluster = host("one", slots=1)
    cluster.start("nimbus")
    cluster.start("supervisor")
    with Submitter(cluster, tmp_path) as submit:
        topology = submit(spout=records(), count=counter())
        assert "may move to another host" in topology.error("count", "topology.state.url: postgres")
        assert topology.acked() == []


def test_nimbus_refuses_wrong_options(submit):
    wrong = stock("AggregateBolt", {"default": ["key"]}, {"aggregate.key": "key"})
    with pytest.raises(Exception, match=r"bolt \[count\] must declare the stream \[default\]"):
        submit(spout=records(), count=wrong)
    with pytest.raises(Exception, match="has only AggregateBolt, WindowBolt"):
        submit(spout=records(), count=stock("Store", {}, {}))


FLUX = """
name: words
config: {topology.state.url: "postgresql://127.0.0.1:1/live", topology.debug: true}
spouts:
  - {id: words, className: org.apache.storm.testing.TestWordSpout}
bolts:
  - id: count
    className: squall.state.AggregateBolt
    properties:
      - {name: key, value: [word]}
      - {name: dedupeSecs, value: 5}
      - {name: compute, value: {2024: count, latest: last(word)}}
streams:
  - {from: words, to: count, grouping: {type: FIELDS, args: [word]}}
"""


def test_a_flux_file_runs_on_state_of_its_own(cluster, tmp_path):
    result = squall("run", "--for", 1, write(tmp_path, {"topology.yaml": FLUX}))
    emitted = [line.partition("[default]: ")[2] for line in result.stdout.splitlines()]
    counts = [row for row in map(json.loads, filter(None, emitted)) if len(row) == 3]
    assert counts and counts[0][1:] == [1, counts[0][0]], result.stdout
    wrong = squall("run", write(tmp_path, {"topology.yaml": FLUX.replace("dedupeSecs", "secs")}))
    assert "bolt [count] is AggregateBolt, where there is no option secs" in wrong.stderr


NEEDY = """
    from squall import Grouping, JavaSpout, Topology
    from squall.state import AggregateBolt

    class Needy(Topology):
        words = JavaSpout.spec(full_class_name="org.apache.storm.testing.TestWordSpout")
        count = AggregateBolt.spec(inputs={words: Grouping.fields("word")}, key="word")
"""


def test_an_extra_is_named_when_it_is_missing_and_installed_when_it_is_listed(tmp_path, database):
    def run(listed):
        folder = write(tmp_path, {"topology.py": NEEDY, "requirements.txt": listed})
        return squall("run", "--for", 1, folder, "-c", f"topology.state.url={database.url}")

    assert "add squall[postgres] to the topology's requirements" in run("squall").stdout
    assert "The extras are: " in run("squall[postgers]").stderr
    assert run("\ufeffSquall [ SQL ]  # not squall[x]\r\n").returncode == 0
    assert database.execute("SELECT count(*) FROM squall_state")[0][0]


TIMERS = """
    import os
    from pathlib import Path

    from squall import Bolt, Grouping, Topology
    from squall.connectors import FileSpout, JsonLinesBolt
    from squall.state import StatefulBolt

    FOLDER = Path({folder!r})

    class Parse(Bolt):
        outputs = ["key", "time"]

        def process(self, tup):
            self.emit(list(map(int, tup.values.line.split())))

    class Delay(StatefulBolt):
        outputs = ["key", "time"]
        time_field = "time"

        def update(self, state, tup):
            self.set_key_timer(10, name=str(tup.values.time))

        def process_key_timer(self, state, timer):
            self.emit([*timer.key, timer.time])
            if timer.time in (500, 2009) and not (FOLDER / timer.name).exists():
                (FOLDER / timer.name).touch()
                os.kill(os.getpid(), 9)

    class Timers(Topology):
        lines = FileSpout.spec(path=str(FOLDER / "log"))
        parse = Parse.spec(inputs=[lines])
        delay = Delay.spec(inputs={{parse: Grouping.fields("key")}}, par=2)
        out = JsonLinesBolt.spec(inputs=[delay], folder=str(FOLDER / "out"))
"""


def test_each_timer_is_written_once_though_its_task_dies_as_they_fire(tmp_path):
    (tmp_path / "log").write_text("".join(f"{n % 500} {n}\n" for n in range(2000)))
    code = write(tmp_path / "code", {"topology.py": TIMERS.format(folder=str(tmp_path))})
    result = squall("run", "--until-done", code)
    assert result.returncode == 0, result.stdout + result.stderr
    assert (tmp_path / "490").exists() and (tmp_path / "1999").exists()
    lines = [e for path in tmp_path.glob("out/**/*.jsonl") for e in path.read_text().splitlines()]
    written = sorted((row["time"], row["key"]) for row in map(json.loads, lines))
    assert written == [(n + 10, n % 500) for n in range(2000)]
