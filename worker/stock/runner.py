"""Gives a stock component the turns that `Runner` gives a child."""

from squall.stream.timing import NEVER
from squall.worker.journal import TaskJournal
from squall.worker.stock.base import Stock


class StockRunner:
    driver = None  # it has no child
    ready = True

    def __init__(self, stock: Stock, journal: TaskJournal) -> None:
        self.task = stock.task
        self.journal = journal
        self._stock = stock

    @property
    def drained(self) -> bool:
        return self.task.draining and self._stock.drained

    def describe(self) -> str:
        return f"{type(self._stock).__name__}, in the worker"

    def pump(self, now: float) -> float:
        wake_at = NEVER if self.task.is_stopping else self._stock.pump(now)
        self.journal.file.flush()
        return wake_at

    def pulse(self, now: float) -> None:
        self.journal.pulse()
        self._stock.pulse(now)

    def reap(self, now: float) -> None:
        """A stock task has no child, so there is nothing to reap."""

    def stop(self, now: float) -> None:
        self.task.is_stopping = True
        self._stock.close()

    def close_if_stopped(self) -> bool:
        self.journal.file.close()
        return True
