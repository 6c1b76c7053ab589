"""The pipeline's bolts with state. Each emits rows for the sinks on its default stream."""

from collections import defaultdict

from squall import Stream
from squall.state import Sliding, StatefulBolt, Tumbling, WindowedBolt

RECORD = ["side", "number", "key", "millis", "amount"]
ROW = ["kind", "key", "place", "value"]


class Count(StatefulBolt):
    """Numbers each key's records, and passes them on."""

    outputs = [Stream(ROW), Stream(RECORD, "orders"), Stream(RECORD, "payments")]

    def update(self, state, tup):
        state["count"] = state.get("count", 0) + 1

    def report(self, state, tup):
        record = tup.values
        self.emit([f"count {record.side}", record.key, record.number, state["count"]])
        self.emit(list(record), stream=record.side)


class Join(WindowedBolt):
    """An outer join of the orders and payments in each window."""

    outputs = [Stream(ROW), Stream(["key", "start", "amount"], "paid")]
    window = Tumbling(secs=2)
    time_field, time_unit = "millis", "ms"
    lag_secs = 1

    def process_window(self, window):
        by_number = defaultdict(list)
        for each in window.values:
            by_number[each.number].append(each)
        for number, records in by_number.items():
            sides, amount = sorted(each.side for each in records), sum(e.amount for e in records)
            self.emit([" ".join(["join", *sides]), *window.key, number, amount])
            if len(records) > 1:
                self.emit([*window.key, window.start, amount], stream="paid")


class Sums(WindowedBolt):
    """A second stage of windows, whose event time comes from the join."""

    outputs = ROW
    window = Sliding(secs=6, every=2)
    time_field = "start"

    def process_window(self, window):
        total = sum(each.amount for each in window.values)
        self.emit(["sum", *window.key, int(window.start), total])
