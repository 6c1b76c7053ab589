"""A spout of values of one kind, and a bolt that checks each."""

import time
from typing import Any

from pystorm import Bolt, Tuple
from report_folder import CONF_KEY, ReportFolder
from sentences import Sentences

_TEXT = 'The quick brown fox said: "jump", 42 times.\n'
_KINDS: dict[str, Any] = {
    "10 B": "0123456789",
    "1 KB": (_TEXT * 30)[:1000],
    "100 KB": (_TEXT * 3000)[:100_000],
    "nested": {
        "id": 1234567890123,
        "user": {"name": "n", "tags": ["a", "b", "c"], "active": True, "note": None},
        "items": [{"sku": n, "price": n + 0.25, "sizes": [[n, n], [1, 2]]} for n in range(8)],
    },
    "non-ASCII": "Größe, размер, 大きさ, حجم \U0001f600 " * 8,
}


class Payloads(Sentences):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        super().initialize(conf, context)
        self.payload = _KINDS[conf["benchmark.payload"]]
        self.is_tracked = conf.get("topology.acker.executors") != 0

    def send(self) -> int:
        self.emit([self.payload], tup_id=str(self.emitted) if self.is_tracked else None)
        return 1


class Check(Bolt):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.report_folder, self.name = ReportFolder(conf[CONF_KEY]), f"check-{context['taskid']}"
        self.payload = _KINDS[conf["benchmark.payload"]]
        self.got = self.wrong = 0
        self.last = 0.0

    def process(self, tup: Tuple) -> None:
        self.got += 1
        self.wrong += tup.values[0] != self.payload
        self.last = time.monotonic()

    def process_tick(self, tup: Tuple) -> None:
        self.report_folder.publish(self.name, got=self.got, wrong=self.wrong, last=self.last)


if __name__ == "__main__":
    Payloads().run()
