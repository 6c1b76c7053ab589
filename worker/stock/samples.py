"""The small components that Storm's tutorials and Flux's examples are made of."""

import logging
import random
from collections import Counter

from squall.multilang.task import Task
from squall.stream.errors import BadMessageError
from squall.stream.timing import NEVER
from squall.stream.topology import DEFAULT_STREAM, Component
from squall.stream.values import encode
from squall.worker.stock.base import Stock, StockBolt, Tuple
from squall.worker.stock.drpc_servers import Servers

_WORDS = "nathan", "mike", "jackson", "golda", "bertels"  # as on Storm
_WORD_SECS = 0.1


class WordSpout(Stock):
    """Its tuples have no ids, so there is never anything to wait for."""

    _due = 0.0

    def pump(self, now: float) -> float:
        if not self.task.may_poll or self.task.blocked:
            return NEVER
        if now >= self._due:
            self._due = now + _WORD_SECS
            self.task.emit(DEFAULT_STREAM, [random.choice(_WORDS)], None, ())
            self.task.flush()
        return self._due

    def pulse(self, now: float) -> None:
        pass

    def close(self) -> None:
        pass

    @property
    def drained(self) -> bool:
        return True


class LogInfoBolt(StockBolt):
    def execute(self, tup: Tuple) -> None:
        self.task.journal.log(
            logging.INFO, f"From [{tup.component}]: {encode(tup.values).decode()}"
        )
        self.ack(tup)


class GlobalCount(StockBolt):
    _count = 0

    def execute(self, tup: Tuple) -> None:
        self._count += 1
        self.emit([self._count], [tup])
        self.ack(tup)


class _Counting(StockBolt):
    def __init__(self, task: Task, component: Component, servers: Servers) -> None:
        super().__init__(task, component, servers)
        self._counts: Counter[bytes] = Counter()  # by JSON, because a word may be any value


class WordCounter(_Counting):
    def execute(self, tup: Tuple) -> None:
        word = encode(tup.values[0])
        self._counts[word] += 1
        self.emit([tup.values[0], self._counts[word]], [tup])
        self.ack(tup)


class AggregatesCounter(_Counting):
    """Emits the sum of each word's latest count. As on Storm, that is not anchored."""

    _total = 0

    def execute(self, tup: Tuple) -> None:
        word, count = encode(tup.values[0]), tup.values[1]
        if type(count) is not int:
            raise BadMessageError("its second value is not a count")
        self._total += count - self._counts[word]
        self._counts[word] = count
        self.emit([self._total], [])
        self.ack(tup)
