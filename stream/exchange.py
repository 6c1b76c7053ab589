"""Everything that moves within one worker: batches to queues, updates to ledgers, both to links."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from operator import attrgetter
from random import getrandbits
from typing import Protocol

from squall.stream.batch import CYCLE_BYTES, Batch, BatchQueue
from squall.stream.ledger import TAG, Cause, Failure, Ledger, Updates, by_task
from squall.stream.link import Envelope, Link, Loss
from squall.stream.pace import ROUND_TRIP_KEPT, queues_in_a_row
from squall.stream.resizing import RetiredTasks
from squall.stream.timing import NEVER
from squall.stream.topology import Topology


class Checkpoints(Protocol):
    """A worker's side of the checkpoint protocol, as far as the exchange needs it."""

    def is_checkpointed(self, spout: int) -> bool: ...

    def admit(self, batch: Batch) -> list[Batch]: ...

    def on_dropped(self, batch: Batch, reporter: int) -> None: ...

    def on_control(self, worker: int, message: bytes, now: float) -> None: ...

    def roll_back(self, reason: str) -> None: ...


class Exchange:
    """Holds a worker's queues, ledgers and links. A worker's id is its index in the assignment."""

    def __init__(
        self, topology: Topology, components: Mapping[int, str], warn: Callable[[int, str], None]
    ) -> None:
        """`components` names each task's component; `warn` reports a problem for a local task."""
        self._topology = topology
        self._components = components
        self._warn = warn
        self._workers: Mapping[int, int] = {}
        self._me = self._epoch = 0
        self._slots: Sequence[Hashable] = ()
        self._life = getrandbits(62) + 1
        # By worker: the components that it runs, or has run since our link to it was made.
        self._hosted: dict[int, set[str]] = defaultdict(set)
        self.checkpoints: Checkpoints | None = None
        # One queue for each task: its inbox if it runs here, otherwise our outbox for it.
        self.queues: dict[int, BatchQueue] = defaultdict(BatchQueue)
        self.ledgers: dict[int, Ledger] = {}
        self.links: dict[int, Link] = {}
        self.updates = Updates()
        self.retired = RetiredTasks(topology, components, self.updates)
        self.delivered = 0  # batches so far
        self.unwatched_secs = 0.0  # how long this turn's input may have waited to be read
        self.queues_in_a_row = queues_in_a_row(topology, components, dict.fromkeys(components, 0))
        self.most_tasks = _most_tasks(components)  # of any one component
        self._dropped: Counter[tuple[int, str, str]] = Counter()

    def assign(
        self,
        workers: Mapping[int, int],
        me: int,
        now: float,
        epoch: int = 0,
        slots: Sequence[Hashable] = (),
        components: Mapping[int, str] | None = None,
    ) -> None:
        """Take up a placement, given as each task's worker. `slots` has each worker's identity.

        The links to the workers that stay are kept, and queued tuples follow their tasks. So the
        only trees that fail are those that may have passed through a worker that has gone.
        """
        index_of = {slot: index for index, slot in enumerate(slots)}
        staying = {old: index_of[s] for old, s in enumerate(self._slots) if s in index_of}
        for worker in self.links.keys() - staying.keys():
            self.fail_upstream_of(self._hosted[worker])
        waiting = self._take_misplaced(components or self._components)
        self._workers, self._me, self._epoch, self._slots = workers, me, epoch, slots
        self._components = components or self._components
        self.retired.follow(self._components, {task for task, at in workers.items() if at == me})
        self.queues_in_a_row = queues_in_a_row(self._topology, self._components, workers)
        self.most_tasks = _most_tasks(self._components)
        self._relink(staying, now)
        # A spout that has left may still be exiting, but its updates belong to its successor.
        self.ledgers = {task: e for task, e in self.ledgers.items() if workers.get(task) == me}
        for batch in self.retired.updated(waiting):
            self._put(batch)

    def _take_misplaced(self, components: Mapping[int, str]) -> list[Batch]:
        """Empty the queues that may hold a retired id, or a tuple that now needs another link."""
        queues = [link.looped for link in self.links.values()]
        if components != self._components:
            queues += self.queues.values()
        for task in [task for task in self.queues if task not in components]:
            del self.queues[task]
        return [batch for queue in queues for batch in queue.remove(lambda _: True)]

    def _relink(self, staying: Mapping[int, int], now: float) -> None:
        """`staying` gives the new index of each worker that was in the last assignment too."""
        hosted = {staying[old]: each for old, each in self._hosted.items() if old in staying}
        self._hosted = defaultdict(set, hosted)
        queues: dict[int, dict[int, BatchQueue]] = {each: {} for each in self._workers.values()}
        bolts = {each.id for each in self._topology.components if each.role == "bolt"}
        for task, worker in self._workers.items():
            self._hosted[worker].add(self._components[task])
            if self._components[task] in bolts:
                queues[worker][task] = self.queues[task]
        inboxes = queues.pop(self._me)
        kept = {staying[old]: link for old, link in self.links.items() if old in staying}
        for worker, link in kept.items():
            link.reassign(queues[worker], inboxes, self._epoch)
            losses = (each for each in link.losses if each.worker in staying)
            link.losses = [each._replace(worker=staying[each.worker]) for each in losses]
        self.links = {
            worker: kept.get(worker)
            or Link(outboxes, inboxes, self.updates, self._life, now, self._epoch)
            for worker, outboxes in queues.items()
        }

    def component_of(self, task: int) -> str:
        """It may be a retired task."""
        return self._components[self.retired.successor(task)]

    def open_ledger(self, task: int) -> Ledger:
        """Give a spout task's new process an empty ledger."""
        is_checkpointed = self.checkpoints is not None and self.checkpoints.is_checkpointed(task)
        ledger = self.ledgers[task] = Ledger(task, is_checkpointed)
        return ledger

    def close_ledger(self, task: int, ledger: Ledger) -> None:
        """Does nothing if a successor has opened its own by now."""
        if self.ledgers.get(task) is ledger:
            del self.ledgers[task]

    def note_round_trip(self, tasks: Iterable[int], seconds: float) -> None:
        for task in tasks:
            queue = self.queues[task]
            queue.round_trip = max(queue.round_trip, seconds)

    def deliver(self, batches: list[Batch]) -> None:
        self.delivered += len(batches)
        for batch in batches:
            if batch.attempt and self.checkpoints and self._workers[batch.target] == self._me:
                for each in self.checkpoints.admit(batch):
                    self._put(each)
            else:
                self._put(batch)

    def _put(self, batch: Batch) -> None:
        queue = self.queues[batch.target]
        if batch.looped:
            link = self.links.get(self._workers[batch.target])
            queue = link.looped if link else queue
            if queue.size >= CYCLE_BYTES and batch.roots:  # a barrier has none
                self._drop(batch, reporter=batch.source if link else batch.target)
                return
        queue.put(batch)

    def _drop(self, batch: Batch, reporter: int) -> None:
        self.updates.fail(batch.roots, Failure(Cause.DROPPED, batch.target))
        edge = self._components[batch.source], self._components[batch.target]
        self._dropped[reporter, *edge] += batch.count
        if batch.attempt and self.checkpoints:
            self.checkpoints.on_dropped(batch, reporter)

    def discard(self, batch: Batch) -> None:
        """Drop a batch from before a rollback. Any DRPC requests among its tuples fail."""
        self.updates.fail(batch.roots, Failure(Cause.LOST))

    def discard_records(self) -> None:
        for queue in self._all_queues():
            for batch in queue.remove(attrgetter("attempt")):
                self.discard(batch)

    def settle(self) -> None:
        """Pass the updates made so far to the ledgers that own their roots."""
        acks, fails = self.updates.acks, self.updates.fails
        for updates in (acks, fails) if self.checkpoints else ():
            for tag in [root for root in updates if root & TAG]:
                del updates[tag]
        for task, own_fails in by_task(fails).items() if fails else ():
            if ledger := self.ledgers.get(task):
                for root, failure in own_fails.items():
                    ledger.fail(root, failure)
            elif link := self.links.get(self._workers.get(task, self._me)):
                link.updates.merge({}, own_fails)
        for task, own_acks in by_task(acks).items() if acks else ():
            if ledger := self.ledgers.get(task):
                ledger.update(own_acks)
            elif link := self.links.get(self._workers.get(task, self._me)):
                link.updates.merge(own_acks, {})
        acks.clear()
        fails.clear()

    def receive(self, worker: int, envelope: Envelope, now: float, epoch: int = 0) -> None:
        """`epoch` is that of the assignment under which the envelope was sent."""
        link = self.links[worker]
        if not link.is_for_us(envelope, epoch):
            return
        if link.is_of_new_life(envelope):
            self._hear_of(Loss(worker, link.peer_life, died=True), now)
        if link.receive(envelope, now, epoch):
            self._fail_through(worker)
        if epoch != self._epoch:
            self._receive_outdated(envelope)
            return
        for loss in envelope.losses:
            self._hear_of(loss, now)
        self.deliver(envelope.batches)
        self.updates.merge(envelope.acks, envelope.fails)
        if envelope.control and self.checkpoints:
            self.checkpoints.on_control(worker, envelope.control, now)

    def _receive_outdated(self, envelope: Envelope) -> None:
        """It was under way at a new assignment, which has renumbered workers and ended attempts."""
        if envelope.losses:
            self.fail_upstream_of(set(self._components.values()))
        for batch in self.retired.updated(envelope.batches):
            self.discard(batch) if batch.attempt else self.deliver([batch])
        self.updates.merge(envelope.acks, envelope.fails)

    def pulse(self, now: float) -> None:
        """Call once a second, before the spouts look for trees that have timed out."""
        for ledger in self.ledgers.values():
            ledger.renew(now)
        for (task, source, target), count in self._dropped.items():
            self._warn(
                task,
                f"The cycle from [{source}] back to [{target}] is full: "
                f"dropped {count:,} tuples, and failed the tracked ones",
            )
        self._dropped.clear()
        for queue in self.queues.values():
            queue.round_trip *= ROUND_TRIP_KEPT
        for worker, link in self.links.items():
            if link.pulse(now):
                self._lose(Loss(worker, link.peer_life, died=False))

    def _hear_of(self, loss: Loss, now: float) -> None:
        if (link := self.links.get(loss.worker)) and link.give_up(loss, now):
            self._lose(loss)

    def _lose(self, loss: Loss) -> None:
        self._fail_through(loss.worker)
        for worker, link in self.links.items():
            if worker != loss.worker:
                link.losses.append(loss)

    def _fail_through(self, worker: int) -> None:
        """Fail every open tree that may have passed through `worker`."""
        if self.checkpoints:
            self.checkpoints.roll_back("the connection to another worker was lost")
        self.fail_upstream_of(self._hosted[worker])

    def lose_tasks(self, tasks: list[int]) -> None:
        """These tasks of ours have died, and which tuples they had is not known."""
        self.fail_upstream_of(set(map(self.component_of, tasks)))
        for link in () if self.checkpoints else self.links.values():  # with those, it is known
            link.start_over()

    def fail_upstream_of(self, components: Set[str]) -> None:
        """Fail every open tree of this worker's spouts that may have reached those components."""
        for task, ledger in self.ledgers.items():
            if components & self._topology.downstream(self.component_of(task)):
                ledger.fail_older_than(NEVER, Cause.LOST)

    @property
    def queued(self) -> int:
        return sum([queue.count for queue in self._all_queues()])

    def _all_queues(self) -> list[BatchQueue]:
        return [*self.queues.values(), *(link.looped for link in self.links.values())]


def _most_tasks(components: Mapping[int, str]) -> int:
    return max(Counter(components.values()).values())
