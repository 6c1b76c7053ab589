"""One flow on a real cluster: through crashes, an update with other task counts, and a replay."""

import json
import subprocess
import sys
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from daemons import Daemon, as_options
from projects import write
from squall.drpc import DRPCClient, DRPCError
from waiting import until

FLOW = '''
import os, signal
from dataclasses import dataclass
from pathlib import Path

from squall import ShellBolt
from squall.flow import Files, Flow, Tumbling

HERE, IS_MENDED = Path({folder!r}), {is_mended}

@dataclass
class Sale:
    shop: str
    cents: int
    kill: str

def parse(row):
    return Sale(row["shop"], int(row["cents"]) if IS_MENDED else row["cents"] + 0, row["kill"])

def strike(victim, pid):
    """A step that kills that process the first time that a record asks for it."""

    def maybe(record):
        sale = record if isinstance(record, Sale) else record[1]
        if sale.kill == victim and not (HERE / victim).exists():
            (HERE / victim).touch()
            os.kill(pid(), signal.SIGKILL)
        return record

    return maybe

flow = Flow(tasks=2 if IS_MENDED else 1)
rows = flow.read(Files(HERE / "sales.jsonl"), time=lambda row: row["ts"], lag_secs=1000)
sales = rows.map(parse).map(strike("source", os.getpid)).key_by(lambda sale: sale.shop)
totals = sales.reduce(lambda a, b: Sale(a.shop, a.cents + b.cents, b.kill))
totals.map(strike("worker", os.getppid)).key_by(lambda pair: pair[0]).serve(
    {name!r}, lambda pair: pair[1].cents, tasks=1
)
sums = sales.window(Tumbling(secs=100)).sum(lambda sale: sale.cents)
shout = ShellBolt.spec(command="python", script="shout.py", outputs=["shop", "start", "cents"])
sums.through(shout, fields=["key", "start", "value"]).write(Files(HERE / "out", roll_secs=0.2))
'''
SHOUT = """
from pystorm import Bolt

class Shout(Bolt):
    def process(self, tup):
        self.emit([tup.values.key.upper(), *tup.values[1:]])

Shout().run()
"""


@pytest.fixture
def name(cluster):
    yield (name := f"t{uuid.uuid4().hex[:8]}")
    cluster.squall("kill", "-w", 0, name)
    until(lambda: cluster.summary(name) is None)


def test_a_flow_is_exact_through_crashes_an_update_and_a_replay(cluster, name, tmp_path):
    sales = [{"shop": f"s{n % 5}", "cents": n, "ts": n / 10, "kill": ""} for n in range(6000)]
    sales[100]["cents"], sales[2500]["kill"], sales[3500]["kill"] = "100", "source", "worker"

    options = as_options(cluster.conf)

    def squall(*arguments):
        result = cluster.squall(*arguments, *options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def deploy(command, is_mended):
        code = FLOW.format(folder=str(tmp_path), is_mended=is_mended, name=name)
        folder = write(tmp_path / "job", {"sales.py": code, "shout.py": SHOUT})
        result = cluster.squall(command, folder / "sales.py", "--name", name)
        assert result.returncode == 0, result.stdout + result.stderr

    def add(rows):
        with (tmp_path / "sales.jsonl").open("a") as file:
            file.writelines(f"{json.dumps(each)}\n" for each in rows)

    def wait_for_total(rows):
        wanted = sum(int(each["cents"]) for each in rows if each["shop"] == "s0")
        with DRPCClient("127.0.0.1", cluster.conf["drpc.port"], timeout=2) as client:
            until(lambda: _ask(client, name, "s0") == wanted, 60)

    add(sales[:2000])
    deploy("submit", is_mended=False)
    wait_for_total(sales[:100] + sales[101:2000])
    add(sales[2000:4000])
    wait_for_total(sales[:100] + sales[101:4000])
    assert (tmp_path / "source").exists() and (tmp_path / "worker").exists()
    (letter,) = map(json.loads, squall("dead-letters", name, "-m", "parse", "--json").splitlines())
    assert (letter["stream"], letter["values"][0]) == ("parse", sales[100])
    line = (tmp_path / "job/sales.py").read_text().partition(".map(parse)")[0].count("\n") + 1
    assert f"[parse] at sales.py, line {line} " in letter["reason"]
    assert "sales.jsonl" in letter["position"]

    deploy("update", is_mended=True)
    squall("dead-letters", name, "--replay")
    wait_for_total(sales[:4000])
    add([*sales[4000:], *({"shop": "end", "cents": 0, "ts": t, "kill": ""} for t in (1700, 1701))])

    tap = Daemon(["tap", name, "read-sales", "-s", "parse", "-n", 1, *options], tmp_path / "tap")
    idle = {"shop": "end", "cents": 0, "ts": 1701, "kill": ""}
    try:
        until(lambda: add([idle]) or tap.process.poll() is not None)
    finally:
        tap.stop()
    assert tap.output.endswith('\tparse\t[{"shop":"end","cents":0,"kill":""}]\n')

    def written():
        lines = (e for path in tmp_path.glob("out/*.jsonl") for e in path.read_text().splitlines())
        return sorted(tuple(json.loads(each).values()) for each in lines)

    wanted = Counter()
    for each in sales:
        wanted[each["shop"].upper(), each["ts"] // 100 * 100] += int(each["cents"])
    until(lambda: len(written()) >= len(wanted))
    assert written() == sorted((*key, cents) for key, cents in wanted.items())


def _ask(client, function, key):
    try:
        return json.loads(client.execute(function, key))
    except (DRPCError, TimeoutError):  # while a task restarts
        return None


SCRIPT = """
import os, signal, sys, time
from pathlib import Path

from squall.flow import Files, Flow

def check(row):
    if row["n"] in ("700", "19000"):
        os.kill(os.getpid(), signal.SIGKILL)
    while row["n"] == "40000" and not Path("go").exists():
        Path("halfway").touch()
        time.sleep(0.05)
    return row

flow = Flow()
rows = flow.read(Files("in.csv")).map(check)
rows.key_by(lambda row: row["key"]).sum(lambda row: int(row["n"])).write(Files("out"))
flow.run(conf={"topology.state.url": f"sqlite:///{Path.cwd()}/state.db"})
"""


@pytest.mark.heavy
@pytest.mark.timeout(300)
def test_a_script_gets_past_deadly_records_and_goes_on_after_it_is_killed(tmp_path):
    rows = "".join(f"{n},k{n % 3},{'x' * 20}\n" for n in range(60_000))
    write(tmp_path, {"job.py": SCRIPT, "in.csv": f"n,key,filler\n{rows}"})
    command = [sys.executable, "job.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as first:
        try:
            until((tmp_path / "halfway").exists, 200)
        finally:
            for each in [(own := psutil.Process(first.pid)), *own.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
    (tmp_path / "go").touch()
    subprocess.run(command, cwd=tmp_path, stdout=subprocess.DEVNULL)

    totals, wanted = Counter(), []
    for n in (n for n in range(60_000) if n not in (700, 19_000)):
        totals[key := f"k{n % 3}"] += n
        wanted.append([key, totals[key]])
    lines = [e for path in tmp_path.glob("out/*.jsonl") for e in path.read_text().splitlines()]
    assert sorted(map(json.loads, lines)) == sorted(wanted)
    letters = _letters_of_job(tmp_path)
    assert [each["values"][0]["n"] for each in letters] == ["700", "19000"]
    assert all("has killed the task's process" in each["reason"] for each in letters)


STAGES = """
import os, signal

from squall.flow import Files, Flow

def dying_at(*deadly):
    def check(n):
        if n in deadly:
            os.kill(os.getpid(), signal.SIGKILL)
        return n
    return check

flow = Flow(tasks=1)
numbers = flow.read(range(300))
{steps}.write(Files("out"))
flow.run(conf={{"topology.state.url": f"sqlite:///{{os.getcwd()}}/state.db"}})
"""


@pytest.mark.heavy
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    "steps",
    [
        "numbers.shuffle().map(dying_at(70, 200))",
        "numbers.key_by(bool).process(lambda _, n: [dying_at(70)(n)]).map(dying_at(200))",
    ],
    ids=["shuffle", "keyed"],
)
def test_only_the_deadly_records_of_a_bundle_are_set_aside(tmp_path, steps):
    write(tmp_path, {"job.py": STAGES.format(steps=steps)})
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, stdout=subprocess.DEVNULL)
    lines = [e for path in tmp_path.glob("out/*.jsonl") for e in path.read_text().splitlines()]
    assert sorted(map(int, lines)) == [n for n in range(300) if n not in (70, 200)]
    assert sorted(each["values"][0] for each in _letters_of_job(tmp_path)) == [70, 200]


def _letters_of_job(folder):
    url = f"topology.state.url=sqlite:///{folder}/state.db"
    listing = [Path(sys.executable).with_name("squall"), "dead-letters", "job", "--json", "-c", url]
    return list(map(json.loads, subprocess.check_output(listing).splitlines()))


def test_a_script_on_standard_input_is_told_that_it_needs_a_file():
    code = "from squall.flow import Flow\nflow = Flow()\nflow.read([1]).map(print)\nflow.run()"
    result = subprocess.run([sys.executable], input=code, capture_output=True, text=True)
    assert "must be a variable at the top level of a file" in result.stderr
