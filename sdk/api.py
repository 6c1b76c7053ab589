"""The names that `squall` exports."""

from squall.checkpoints.messages import Split as Split
from squall.checkpoints.messages import SplitState as SplitState
from squall.runtime.tuples import Tuple as Tuple
from squall.runtime.tuples import Tuples as Tuples
from squall.sdk.batching import BatchingBolt as BatchingBolt
from squall.sdk.batching import TicklessBatchingBolt as TicklessBatchingBolt
from squall.sdk.bolt import Bolt as Bolt
from squall.sdk.foreign import DRPCSpout as DRPCSpout
from squall.sdk.foreign import JavaBolt as JavaBolt
from squall.sdk.foreign import JavaSpout as JavaSpout
from squall.sdk.foreign import JoinResult as JoinResult
from squall.sdk.foreign import PrepareRequest as PrepareRequest
from squall.sdk.foreign import ReturnResults as ReturnResults
from squall.sdk.foreign import ShellBolt as ShellBolt
from squall.sdk.foreign import ShellSpout as ShellSpout
from squall.sdk.function import DRPCFunction as DRPCFunction
from squall.sdk.reliable import ReliableSpout as ReliableSpout
from squall.sdk.specs import Grouping as Grouping
from squall.sdk.specs import Stream as Stream
from squall.sdk.spout import Spout as Spout
from squall.sdk.topology import Topology as Topology
