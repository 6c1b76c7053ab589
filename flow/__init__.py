"""Flows: a pipeline as a chain of Python functions, which compiles to an ordinary topology."""

from squall.flow.connectors import Files, Kafka, Sql
from squall.flow.flow import Flow
from squall.flow.plan.values import KeyContext, WindowResult
from squall.flow.streams import KeyedStream, Stream, WindowedStream
from squall.state.windows.shapes import Session, Sliding, Tumbling

__all__ = [
    "Files",
    "Flow",
    "Kafka",
    "KeyContext",
    "KeyedStream",
    "Session",
    "Sliding",
    "Sql",
    "Stream",
    "Tumbling",
    "WindowResult",
    "WindowedStream",
]
