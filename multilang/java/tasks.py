"""The sessions of Java tasks: those of the batched protocol, with credit for what they send."""

from itertools import chain

from squall.cluster.net.frames import frame
from squall.multilang.batched.bolt import BatchedBoltSession
from squall.multilang.batched.messages import Results, Setup
from squall.multilang.batched.session import BatchedSession
from squall.multilang.batched.spout import BatchedSpoutSession
from squall.multilang.java.messages import Credit
from squall.multilang.task import Task
from squall.stream.batch import OVERFLOW_BYTES
from squall.stream.ledger import SUSPECT

_UNLIMITED = 2**31 - 1


class JavaSession(BatchedSession):
    """What the sessions of Java spouts and bolts share."""

    def __init__(self, task: Task, setup: Setup, now: float) -> None:
        super().__init__(task, setup, now)
        self.outgoing.clear()  # the JVM's `Start` takes the place of a child's first messages
        self._tuples = self._size = 0  # that it has sent
        self._credit: Credit | None = None

    def _take(self, results: Results, now: float) -> None:
        forward = self.task.router.forward
        for batch in results.batches:
            self._tuples += batch.count
            self._size += len(batch.packed) or sum(map(len, batch.payloads)) + batch.count
            batch.measure()
            batch.suspect = max(chain.from_iterable(batch.roots), default=0) >= SUSPECT
            batch.looped = batch.target not in forward
        super()._take(results, now)
        if results.answered:
            self.task.note_ready()

    def grant(self) -> None:
        """Call at the end of each turn, when the queues downstream have been served."""
        task = self.task
        self._tell_of_changes()  # a bolt that is fed within the JVM gets no requests
        limits = [task.exchange.queues[target].limit for target in task.router.forward]
        credit = Credit(
            self._tuples + (0 if task.blocked else min(limits, default=_UNLIMITED)),
            self._size + (0 if task.overflowing else OVERFLOW_BYTES),
            _UNLIMITED if task.logged else task.tap.most if task.tap else 0,
        )
        if credit != self._credit:
            self._credit = credit
            self.outgoing.append(frame(credit))


class JavaSpoutSession(JavaSession, BatchedSpoutSession):
    pass


class JavaBoltSession(JavaSession, BatchedBoltSession):
    """The JVM ends a batch once it is executed, and counts its acks only now and then.

    So acks keep the JVM's latency, but those of tuples from the worker take at least as long as the
    worker waited for them.
    """

    def __init__(self, task: Task, setup: Setup, now: float) -> None:
        super().__init__(task, setup, now)
        # By source and stream, since the last acks: the tuples executed, and their total wait.
        self._executed: dict[tuple[str, str], tuple[int, float]] = {}

    def _note_ended(self, source: str, stream: str, count: int, waited: float) -> None:
        executed, total = self._executed.get((source, stream), (0, 0.0))
        self._executed[source, stream] = executed + count, total + count * waited

    def _count_acks(self, source: str, stream: str, count: int, seconds: float) -> None:
        executed, total = self._executed.pop((source, stream), (0, 0.0))
        if executed:
            seconds += min(1.0, executed / count) * max(0.0, total / executed - seconds)
        super()._count_acks(source, stream, count, seconds)
