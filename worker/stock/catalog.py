"""Each stock component, by the name of Storm's class."""

from collections.abc import Callable

from squall.multilang.task import Task
from squall.stream import stock
from squall.stream.topology import Component
from squall.worker.stock import samples
from squall.worker.stock.base import Stock
from squall.worker.stock.drpc_bolts import JoinResult, PrepareRequest, ReturnResults
from squall.worker.stock.drpc_servers import Servers
from squall.worker.stock.drpc_spout import DRPCSpout

CATALOG: dict[str, Callable[[Task, Component, Servers], Stock]] = {
    stock.DRPC_SPOUT: DRPCSpout,
    stock.RETURN_RESULTS: ReturnResults,
    stock.PREPARE_REQUEST: PrepareRequest,
    stock.JOIN_RESULT: JoinResult,
    stock.LOG_INFO: samples.LogInfoBolt,
    stock.WORD_SPOUT: samples.WordSpout,
    stock.WORD_COUNTER: samples.WordCounter,
    stock.GLOBAL_COUNT: samples.GlobalCount,
    stock.AGGREGATES_COUNTER: samples.AggregatesCounter,
}
