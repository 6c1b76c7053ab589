"""What a task keeps from one run of its child to the next."""

import logging
from dataclasses import dataclass
from typing import Protocol

from squall.cluster.settings import TopologySettings
from squall.stream.counters import Counters
from squall.stream.exchange import Exchange
from squall.stream.router import Router

TRACE = logging.DEBUG - 5


class Journal(Protocol):
    def log(self, level: int, text: str) -> None: ...

    def printed(self, source: str, lines: bytes) -> None:
        """Log what the child wrote to `source`, stdout or stderr, outside the protocol."""

    def error(self, text: str) -> None:
        """Log a problem, and report it to Nimbus."""


@dataclass
class Task:
    id: int
    components: dict[int, str]  # of every task in the topology
    settings: TopologySettings
    exchange: Exchange
    router: Router
    counters: Counters
    journal: Journal
    active: bool = False  # whether spouts should run
    draining: bool = False
    has_crashed: bool = False
    dismissed: bool = False  # being stopped; its queue may by now serve a successor

    @property
    def blocked(self) -> bool:
        """Whether a task downstream has all that it can take for now."""
        queues = self.exchange.queues
        return any(queues[target].full for target in self.router.forward)

    @property
    def overflowing(self) -> bool:
        queues = self.exchange.queues
        return any(queues[target].overflowing for target in self.router.forward)
