"""`KafkaBolt` alone, fed by a spout that uses little CPU."""

from squall import Spout, Topology
from squall.connectors import KafkaBolt


class Numbers(Spout):
    outputs = ["key", "value"]
    sent = 0

    def next_tuple(self):
        numbers = range(self.sent, min(self.sent + 500, self.storm_conf["benchmark.records"]))
        self.sent = numbers.stop
        self.emit_all([[str(number), "x" * 100] for number in numbers], numbers)


class Write(Topology):
    numbers = Numbers.spec()
    sink = KafkaBolt.spec(inputs=[numbers], value_field="value")
