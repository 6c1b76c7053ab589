"""The UI over HTTP, and a topology that has something of everything to show."""

import sys
import time

import requests
from prometheus_client.parser import text_string_to_metric_families

from probes import Bolt, Spout
from topologies import bolt, spout
from waiting import until

MARKUP = "<img src=x onerror=alert(1)>"
ODD = f"{MARKUP} a/b&é?#%41'\""  # a component's id


class Web:
    def __init__(self, cluster):
        self.url = f"http://127.0.0.1:{cluster.conf['ui.port']}"

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            address = path if path.startswith(self.url) else self.url + path
            return session.request(method, address, timeout=60, **options)

    def get(self, path, **query):
        return self.request("GET", path, params=query)

    def api(self, path, method="GET", **options):
        reply = self.request(method, f"/api/v1/{path}", **options)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def metrics(self, name, /, **labels):
        """The values of the series that have these labels."""
        return [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]


class Endless(Spout):
    def setup(self):
        self.count = 0

    def next_tuple(self):
        self.count += 1
        self.emit([self.count, self.storm_conf["test.text"]], tup_id=self.count)

    def ack(self, tup_id):
        pass

    fail = ack


class Slow(Bolt):
    def process(self, tup):
        time.sleep(0.02)
        self.log(f"handled {tup.values.n} {tup.values.text}")
        self.report_metric("cache", {"hits": 7, "name": "not a number", "\ud800": 10**400})
        self.emit([tup.values.n])
        self.emit([-tup.values.n], stream="negative")


class Fragile(Bolt):
    def process(self, tup):
        if not self.is_open("mended"):
            (self.folder / "mended.gate").touch()
            raise ValueError(self.storm_conf["test.text"])


def submit_showcase(submit, name):
    """`slow` is its bottleneck, and the bolt called ODD crashes once."""
    topology = submit(
        {
            "topology.workers": 2,
            "topology.max.spout.pending": 20,
            "test.text": MARKUP,
            "db.password": "hunter2",
        },
        name=name,
        files={"fragile.py": bolt(Fragile).script()},
        spout=spout(Endless, streams={"default": ["n", "text"]}),
        slow=bolt(Slow, streams={"default": ["n"], "negative": ["n"]}, par=2),
        **{ODD: bolt((sys.executable, "fragile.py"), {"slow": "shuffle"}, streams={})},
    )
    topology.error(ODD, "exited with status 1")
    until(lambda: topology.total("spout", "acked") > 50)
    return topology


def submit_autoscaled(submit):
    """`slow` goes from one task to two, and would need more."""
    return submit(
        {"topology.autoscale.interval.secs": 1, "test.text": ""},
        spout=spout(Endless, streams={"default": ["n", "text"]}),
        slow=bolt(
            Slow,
            streams={"default": ["n"], "negative": ["n"]},
            conf={"topology.autoscale.max.tasks": 2},
        ),
    )
