"""A spout of about a thousand tuples a second, which writes down when each was acked."""

import time
from pathlib import Path
from typing import Any

from pystorm import Spout


class Steady(Spout):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.acks = Path(conf["benchmark.acks"]).open("a", buffering=1)  # noqa: SIM115
        self.emitted = 0

    def next_tuple(self) -> None:
        time.sleep(0.002)
        self.emitted += 1
        self.emit(["one word"], tup_id=self.emitted)

    def ack(self, tup_id: int) -> None:
        self.acks.write(f"{time.monotonic()}\n")


if __name__ == "__main__":
    Steady().run()
