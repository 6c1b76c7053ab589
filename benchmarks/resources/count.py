"""The second bolt: counts words, and publishes the counts on every tick. pystorm acks."""

from collections import Counter
from typing import Any

from board import CONF_KEY, Board
from pystorm import Bolt, Tuple


class Count(Bolt):
    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.board = Board(conf[CONF_KEY])
        self.counts: Counter[str] = Counter()

    def process(self, tup: Tuple) -> None:
        self.counts[tup.values[0]] += 1

    def process_tick(self, tup: Tuple) -> None:
        self.board.publish("count", counts=self.counts)


if __name__ == "__main__":
    Count().run()
