"""Keyed state and windows that outlast crashes, updates and rebalances."""

from squall.python.options import lazy_exports

_MODULES = {
    "AggregateBolt": "aggregate",
    "Session": "shapes",
    "Sliding": "shapes",
    "StatefulBolt": "stateful",
    "Store": "store",
    "Tumbling": "shapes",
    "Window": "windowed",
    "WindowBolt": "window_lists",
    "WindowedBolt": "windowed",
}
__all__ = list(_MODULES)
__getattr__ = lazy_exports(__name__, _MODULES)
