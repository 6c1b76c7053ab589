"""The names that `squall` exports."""

from squall.python.batching import BatchingBolt as BatchingBolt
from squall.python.batching import TicklessBatchingBolt as TicklessBatchingBolt
from squall.python.bolt import Bolt as Bolt
from squall.python.foreign import DRPCSpout as DRPCSpout
from squall.python.foreign import JavaBolt as JavaBolt
from squall.python.foreign import JavaSpout as JavaSpout
from squall.python.foreign import JoinResult as JoinResult
from squall.python.foreign import PrepareRequest as PrepareRequest
from squall.python.foreign import ReturnResults as ReturnResults
from squall.python.foreign import ShellBolt as ShellBolt
from squall.python.foreign import ShellSpout as ShellSpout
from squall.python.function import DRPCFunction as DRPCFunction
from squall.python.specs import Grouping as Grouping
from squall.python.specs import Stream as Stream
from squall.python.spout import ReliableSpout as ReliableSpout
from squall.python.spout import Spout as Spout
from squall.python.topology import Topology as Topology
from squall.python.tuples import Tuple as Tuple
from squall.python.tuples import Tuples as Tuples
