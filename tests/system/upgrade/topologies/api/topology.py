"""The Python API: a spout with a Store, keyed state, sliding windows and a blob."""

import json
from collections import Counter, deque
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

from squall import Grouping, Spout, Topology
from squall.connectors import JsonLinesBolt
from squall.state import Sliding, StatefulBolt, Store, WindowedBolt


class Events(Spout):
    outputs = ["id", "user", "time", "amount"]

    def initialize(self, conf, context):
        self.store = Store(self)
        self.sent = self.acked = self.store.load().get("acked", 0)

    def next_tuple(self):
        lines = Path("~/events.log").expanduser().read_text().split("\n")[:-1]
        if self.sent < len(lines):
            self.emit(json.loads(lines[self.sent]), self.sent)
            self.sent += 1

    def ack(self, tup_id):
        self.acked += 1
        self.store.save({"acked": self.acked})


class Costs(StatefulBolt):
    outputs = ["user", "cost"]
    record_id = ["id"]

    def update(self, state, tup):
        price = Decimal(Path("price").read_text())
        state["cost"] = state.get("cost", 0) + price * tup.values.amount

    def report(self, state, tup):
        self.emit([tup.values.user, str(state["cost"])])


class Types(StatefulBolt):
    outputs = ["kept", "first_user"]

    def update(self, state, tup):
        if tup.values.id == 1:
            state["row"] = tup.values
            state["kept"] = [
                *(None, True, -1, 2**70, 1.5, "é", b"\xff", [1], (2,), {3: 4}, {5}),
                *(frozenset([6]), Counter("aab"), deque([7], 3), Decimal("1.10")),
                *(date(2020, 1, 2), datetime(2020, 1, 2, 3), timedelta(1, 2, 3)),
                datetime.fromisoformat("2020-01-02T03:00+02:00"),
            ]

    def report(self, state, tup):
        if not tup.values.amount:
            self.emit([repr(state["kept"]), state["row"].user])


class Recent(WindowedBolt):
    outputs = ["user", "start", "end", "values"]
    window = Sliding(secs=20, every=10)
    time_field = "time"
    idle_secs = 3600

    def process_window(self, window):
        self.emit([*window.key, window.start, window.end, [each.id for each in window.values]])


def first_task(values, tasks):
    return tasks[0]


class Api(Topology):
    config = {"topology.workers": 2, "topology.blobstore.map": {"price": {}}}
    events = Events.spec()
    costs = Costs.spec(inputs={events: Grouping.fields("user")}, par=2)
    types = Types.spec(inputs={events: Grouping.GLOBAL})
    recent = Recent.spec(inputs={events: Grouping.fields("user")})
    out = JsonLinesBolt.spec(
        inputs={costs: Grouping.custom(first_task), types: Grouping.GLOBAL, recent: Grouping.ALL}
    )
