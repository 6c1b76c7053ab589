"""The ready-made classes as Thrift clients name them: shell components, stored as written."""

import json

from squall import Bolt, Grouping, ShellBolt, ShellSpout, Stream, Topology

WINDOW = ["user", "start", "end", "values", Stream(["time", "values"], "late")]
BY_TIME = {
    "window.key": "user",
    "window.select": "id",
    "window.time.field": "time",
    "window.idle.secs": 3600,
}
TABLE = {
    "sql.table": "tens",
    "sql.columns": {"name": "user", "start": "start", "stop": "end", "ids": "values"},
    "sql.key": ["name", "start"],
    "sql.setup": "CREATE TABLE IF NOT EXISTS tens "
    "(name text, start float, stop float, ids jsonb, PRIMARY KEY (name, start))",
}


def spout(script, config, outputs):
    return ShellSpout.spec(None, "squall-component", script, config=config, outputs=outputs)


def bolt(script, inputs, config=None, outputs=None):
    return ShellBolt.spec(None, "squall-component", script, inputs, config=config, outputs=outputs)


class Parse(Bolt):
    outputs = ["id", "user", "time", "amount"]

    def process(self, tup):
        self.emit(json.loads(tup.values.line))


class Pipeline(Topology):
    lines = spout(
        "squall.connectors:FileSpout", {"file.path": "~/events.log"}, ["line", "id", "path"]
    )
    parse = Parse.spec(inputs=[lines])
    by_user = {parse: Grouping.fields("user")}
    tens = bolt("squall.state:WindowBolt", by_user, BY_TIME | {"window.secs": 10}, WINDOW)
    visits = bolt("squall.state:WindowBolt", by_user, BY_TIME | {"window.gap.secs": 8}, WINDOW)
    counts = bolt(
        "squall.state:AggregateBolt",
        by_user,
        {"aggregate.key": "user", "aggregate.record.id": "id"},
        ["user", "count"],
    )
    rows = bolt("squall.connectors:SqlBolt", [tens], TABLE)
    out = bolt("squall.connectors:JsonLinesBolt", [lines, visits, counts])
    records = spout(
        "squall.connectors:KafkaSpout", {"kafka.topics": "in", "kafka.fields": ["value"]}, ["value"]
    )
    copies = bolt(
        "squall.connectors:KafkaBolt",
        [records],
        {"kafka.topic": "pipeline", "kafka.value.field": "value"},
    )
