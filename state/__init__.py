"""Keyed state and windows that outlast crashes, updates and rebalances."""

from squall.state.keyed.aggregate import AggregateBolt
from squall.state.keyed.bolt import StatefulBolt
from squall.state.keyed.hooks import Timer
from squall.state.store.named import Store
from squall.state.transactional import Transaction, TransactionalBolt
from squall.state.windows.bolt import WindowedBolt
from squall.state.windows.lists import WindowBolt
from squall.state.windows.shapes import Session, Sliding, Tumbling
from squall.state.windows.window import Window

__all__ = [
    "AggregateBolt",
    "Session",
    "Sliding",
    "StatefulBolt",
    "Store",
    "Timer",
    "Transaction",
    "TransactionalBolt",
    "Tumbling",
    "Window",
    "WindowBolt",
    "WindowedBolt",
]
