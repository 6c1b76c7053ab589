"""How much work may wait for a task: the rule for every window and queue.

A bound in tuples fails at one end or the other: a thousand is a moment for one bolt, and far
beyond the message timeout for another. So each bound is some seconds of the task's measured work.

Those seconds must cover the *round trip*, which is the time from giving out work or credit until
hearing that it has been used. A window that is shorter leaves the task idle, so the task seems
slow, and the window shrinks further. A round trip is usually under a millisecond, but it grows with
a distant host, a busy worker, or a process that the kernel pauses. So children and links measure
theirs, and each task's queue keeps the longest that it has lately had to cover.

The seconds also have an upper limit. All the queues that a tuple can meet in a row share half of
the message timeout, so they cannot outlast it when a slow bolt fills them. A quick bolt must not
fill its own queues with more than a slow one behind it can finish, so `Fanout` bounds them too.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import inf

from squall.stream.batch import Batch, BatchQueue
from squall.stream.topology import Topology

_MEMORY_SECS = 0.5  # roughly how long a measurement keeps its weight
_MEMORY_INPUTS = 10_000
ROUND_TRIPS = 3  # that a window covers, so that one which is too small grows with each trip
ROUND_TRIP_KEPT = 0.8  # of the longest round trip, after each second


class Pace:
    """A moving average of a task's speed."""

    def __init__(self) -> None:
        self._tuples = 0.0
        self._seconds = 0.0
        self._total = 0

    @property
    def cost(self) -> float:
        """The seconds that one tuple takes."""
        return self._seconds / self._tuples if self._tuples else 0.0

    def record(self, tuples: int, seconds: float) -> None:
        kept = _MEMORY_SECS / (_MEMORY_SECS + seconds)
        self._tuples = self._tuples * kept + tuples
        self._seconds = self._seconds * kept + seconds
        self._total += tuples

    def worth(self, seconds: float, most: int) -> int:
        """Tuples that take about `seconds`. It starts at one, and can double with each round."""
        estimate = round(seconds * self._tuples / self._seconds) if self._seconds else most
        return max(1, min(estimate, most, self._total + 1))


class Fanout:
    """How many tuples a bolt sends to each task, for each of its own inputs."""

    def __init__(self) -> None:
        self._inputs = 0.0
        self._sent: defaultdict[int, float] = defaultdict(float)

    def on_sent(self, batches: list[Batch]) -> None:
        for batch in batches:
            if batch.count and not batch.looped:
                self._sent[batch.target] += batch.count

    def on_consumed(self, inputs: int) -> None:
        self._inputs += inputs
        if self._inputs > _MEMORY_INPUTS:
            self._inputs /= 2
            self._sent = defaultdict(float, {k: n / 2 for k, n in self._sent.items() if n >= 1})

    def most_inputs(self, queues: Mapping[int, BatchQueue]) -> float:
        """The inputs whose emits would just fill one of the receivers' queues."""
        shares = [queues[task].limit / sent for task, sent in self._sent.items()]
        return self._inputs * min(shares) if shares else inf


def queues_in_a_row(
    topology: Topology, components: Mapping[int, str], workers: Mapping[int, int]
) -> int:
    """The most queues whose tuples can be ahead of one tuple, on its way from a spout.

    A spout has two requests under way. A bolt has its inbox and its child's window, and each other
    worker that sends to it has an outbox and credit.
    """
    hosts: defaultdict[str, set[int]] = defaultdict(set)
    for task, worker in workers.items():
        hosts[components[task]].add(worker)
    inputs = {each.id: each.inputs for each in topology.components}
    ahead: Counter[str] = Counter()
    for name in reversed(topology.downstream_first()):
        sources = {each.component for each in inputs[name]}
        senders = set[int]().union(*(hosts[each] for each in sources))
        links = len(senders) - (hosts[name] <= senders and bool(senders))
        ahead[name] = max([ahead[each] for each in sources], default=0) + 2 + 2 * links
    return max(ahead.values())
