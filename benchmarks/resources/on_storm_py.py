"""The part of pystorm's interface that the word count uses, built on Storm's own storm.py."""

from typing import Any

import storm
from storm import Tuple

__all__ = ["Bolt", "Spout", "Tuple"]


class Spout(storm.Spout):
    def nextTuple(self) -> None:
        self.next_tuple()

    def emit(self, values: list[Any], tup_id: str) -> None:
        storm.emit(values, id=tup_id)


class Bolt(storm.BasicBolt):
    emit = staticmethod(storm.emit)

    def run(self) -> None:
        process, tick = self.process, getattr(self, "process_tick", None)
        if tick:
            self.process = lambda tup: tick(tup) if tup.stream == "__tick" else process(tup)
        super().run()
