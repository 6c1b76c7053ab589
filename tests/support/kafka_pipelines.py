"""Kafka to count to Kafka, from the topic NAME to NAME-out."""

from squall import Grouping, Topology
from squall.connectors import KafkaBolt, KafkaSpout
from squall.state import StatefulBolt
from waiting import until

BY_KEY = Grouping.fields("key")


class Count(StatefulBolt):
    outputs = ["key", "count"]

    def update(self, state, tup):
        state["count"] = state.get("count", 0) + 1

    def report(self, state, tup):
        self.emit([tup.values.key, state["count"]])


def spout_conf(broker, name):
    own = {"bootstrap.servers": broker.address, "topics": name, "group.id": name}
    return {f"kafka.{k}": v for k, v in (own | {"commit.secs": 0.1, "refresh.secs": 0.2}).items()}


def counting(broker, name, par=2):
    class Counting(Topology):
        config = spout_conf(broker, name) | {"kafka.topic": f"{name}-out"}
        clicks = KafkaSpout.spec(par=par)
        count = Count.spec(inputs={clicks: BY_KEY}, par=par)
        counts = KafkaBolt.spec(inputs={count: BY_KEY}, value_field="count", par=par)

    return Counting


def run_until(cluster, condition):
    """The condition is checked before the clock moves, and so before the next checkpoint."""

    def step():
        cluster.advance(1)
        cluster.next_tuple("clicks", 5)
        return condition()

    until(step, 90)


def results(broker, name):
    """Each key's counts in the order in which a reader of committed records gets them."""
    found = {}
    for each in broker.read(f"{name}-out"):
        found.setdefault(each.key(), []).append(int(each.value()))
    return found


def running_counts(sent):
    return {key: list(range(1, count + 1)) for key, count in sent.items()}
