"""For the UI to show: a flow with splits, windows, state and dead letters, and a job."""

import json
import uuid
from contextlib import contextmanager

from projects import write
from waiting import until
from web import MARKUP, Web

START = 1_700_000_000
KEYS = 120
_FLOW = """
from pathlib import Path

from squall.flow import Files, Flow, Tumbling

HERE = Path({folder!r})

def check(sale):
    if sale["cents"] < 0 and not (HERE / "mended").exists():
        raise ValueError(sale["shop"] + " in postgresql://me:" + "hunter" + "2@db/sales")
    return sale

flow = Flow(tasks=1)
sales = flow.read(Files(HERE / "in" / "*.jsonl"), time=lambda sale: sale["ts"], name="sales")
shops = sales.map(check, name="check").key_by(lambda sale: sale["shop"])
shops.count(name="visits").write(Files(HERE / "visits"), name="save-visits")
takings = shops.window(Tumbling(secs=1000)).sum(lambda sale: sale["cents"], name="takings")
takings.write(Files(HERE / "takings"), name="save-takings")
"""
_JOB = """
from squall import Split, SplitState, Spout, Topology

BOOK = "ftp://me:hunter" + "2@library/book"

class Pages(Spout):
    outputs = ["page"]

    def restore(self, positions):
        pass

    def snapshot(self):
        return {BOOK: 25}

    def splits(self):
        return [Split(BOOK, SplitState.BEHIND, "page 25", 25, 100, lag=75, lag_unit="pages")]

    def next_tuple(self):
        pass

class Reading(Topology):
    pages = Pages.spec()
"""


@contextmanager
def _submitted(cluster, folder, name, code, *options):
    project = write(folder / name, {"topology.py": code})
    done = cluster.squall("submit", project / "topology.py", "--name", name, *options)
    assert done.returncode == 0, done.stdout + done.stderr
    try:
        yield cluster.summary(name).id
    finally:
        cluster.squall("kill", "-w", 0, name)


def stuck_job(cluster, folder, name):
    """Gives the id of a job that stays at a quarter of its input."""
    return _submitted(cluster, folder, name, _JOB, "--until-done", "--no-wait")


class Shop:
    """`east` is ahead of `west` in event time, and three of its sales become dead letters."""

    def __init__(self, cluster, folder, name, *options):
        name += uuid.uuid4().hex[:8]  # state outlasts a topology, and tests share the cluster
        self.name, self.folder, self.web = name, folder, Web(cluster)
        (folder / "in").mkdir()
        refunds = [(MARKUP, -n, START + 400) for n in (1, 2, 3)]
        self.add("east", refunds + [(f"shop-{n:03}", n, START + 500 + n) for n in range(KEYS)])
        self.add("west", [("shop-007", 1, START + n) for n in range(10)])
        self._running = _submitted(
            cluster, folder, name, _FLOW.format(folder=str(folder)), *options
        )

    def __enter__(self):
        self.id = self._running.__enter__()
        return self

    def __exit__(self, *error):
        return self._running.__exit__(*error)

    def add(self, file, sales):
        with (self.folder / "in" / f"{file}.jsonl").open("a") as lines:
            for each in sales:
                print(json.dumps(dict(zip(("shop", "cents", "ts"), each, strict=True))), file=lines)

    def api(self, path, method="GET", **query):
        return self.web.api(f"topology/{self.id}/{path}", method, params=query)

    def letters(self):
        return [each["id"] for each in self.api("dead-letters")["letters"]]

    def visits(self, shop):
        entries = self.api("state", component="visits", search=shop)["entries"]
        return [each["value"] for each in entries]

    def until_read(self):
        until(lambda: len(self.letters()) == 3 and self.visits("shop-007") == ["11"], 60)
        return self
