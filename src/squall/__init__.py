"""Squall: an Apache Storm cluster in Python."""

from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = [
    "BatchingBolt",
    "Bolt",
    "DRPCFunction",
    "DRPCSpout",
    "Grouping",
    "JavaBolt",
    "JavaSpout",
    "JoinResult",
    "PrepareRequest",
    "ReliableSpout",
    "ReturnResults",
    "ShellBolt",
    "ShellSpout",
    "Split",
    "SplitState",
    "Spout",
    "Stream",
    "TicklessBatchingBolt",
    "Topology",
    "Tuple",
    "Tuples",
]

if TYPE_CHECKING:
    from squall.sdk.api import *
else:
    # Every daemon imports this package, and none should pay for the API.
    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'squall' has no attribute {name!r}")
        import squall.sdk.api

        return getattr(squall.sdk.api, name)
