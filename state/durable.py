"""What stateful and windowed bolts share: an input is acked only when its effect is stored.

`DurableInputs` finds each input's key and record id, tells which inputs are duplicates, and holds
their acks. Commits are grouped: the operator asks the runtime to call `save` a moment after an
input arrives, and that one transaction stores every change since the last and the record ids that
caused them. If the store fails, memory and store may disagree, so the task restarts.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from inspect import iscoroutinefunction
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

from squall.runtime.context import RestartTask
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.bolt import Bolt, BoltOperator
from squall.sdk.hooks.inspection import overrides, required_hooks
from squall.sdk.options import Feed, OptionError, feeds_of
from squall.sdk.specs import Config, Inputs, Parallelism, Spec, mistake
from squall.state.store.codec import Key, keys_of
from squall.state.store.named import open_scope
from squall.state.store.scope import Changes
from squall.state.store.tables import names_of
from squall.stream.topology import Grouping

UNKEYED = "must be grouped by fields, which are then the key, or globally"
# A commit waits a few times as long as the last one took, so that most of the time goes to work.
_WAIT_RATIO, _LONGEST_WAIT_SECS = 4, 0.1


class DurableBolt(Bolt):
    """Its inputs are grouped by fields, which are the key, or globally. No hook is `async`."""

    record_id: Sequence[str] = ()
    """Fields that tell the records of a key and stream apart. Name them to drop duplicates."""
    dedupe_secs: float = 3600
    """Record ids are kept for this much of the time that the topology runs."""
    exit_on_exception = False
    """An exception fails only the input or window that it is about."""

    auto_ack = False

    @classmethod
    def spec(
        cls,
        name: str | None = None,
        inputs: Inputs | None = None,
        par: Parallelism | None = None,
        config: Config | None = None,
    ) -> Spec:
        spec = super().spec(name, inputs, par, config)
        _check_hooks(cls)
        if any(
            each.kind not in (Grouping.FIELDS, Grouping.GLOBAL) for each in spec.inputs.values()
        ):
            raise mistake(f"the inputs of {cls.__name__} {UNKEYED}")
        return spec


def _check_hooks(kind: type[DurableBolt]) -> None:
    name, main = kind.__name__, required_hooks(kind)[0]
    if overrides(kind, "process"):
        raise mistake(f"{name} must define {main}(), and no process()")
    if overrides(kind, "process_all"):
        raise mistake(f"{name} must define {main}(), and no process_all()")
    if kind.auto_ack:
        raise mistake(f"{name} cannot set auto_ack: an input is acked when it has been stored")
    for hook in main, "initialize", "report", "process_late", "process_tick", "process_timer":
        if iscoroutinefunction(getattr(kind, hook, None)):
            raise mistake(f"{name}.{hook} cannot be `async def` in a bolt with state")


def listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def check_feeds(feeds: Sequence[Feed], record_id: str | Sequence[str]) -> None:
    for feed in feeds:
        if feed.key is None:
            raise OptionError(f"the input from [{feed.component}] {UNKEYED}")
        feed.positions(listed(record_id), "record_id")


def _picker(positions: list[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class _Reader:
    def __init__(self, feed: Feed, record_id: Sequence[str]) -> None:
        self.feed = feed
        self.key = _picker(feed.positions(feed.key or (), "the grouping"))
        self.record_id = _picker(feed.positions(record_id, "record_id")) if record_id else None
        # Part of each stored id, because the two sides of a join may use the same record ids.
        self.mark = crc32(keys_of([[feed.component, feed.stream]])[0]).to_bytes(4)

    def problem(self, rows: Sequence[Any]) -> str | None:
        if min(map(len, rows), default=len(self.feed.fields)) < len(self.feed.fields):
            return f"It has fewer values than its fields, {list(self.feed.fields)}"
        if self.record_id and any(None in each for each in map(self.record_id, rows)):
            return "Its record_id is null, so it cannot be told from other records"
        return None


class Admitted(NamedTuple):
    tups: Tuples
    feed: Feed
    keys: list[Key]
    ids: Sequence[bytes | None]  # None without a `record_id`
    committed: set[bytes]  # those of the ids that an earlier commit has stored


class DurableInputs:
    def __init__(self, bolt: DurableBolt) -> None:
        self._bolt = bolt
        feeds = feeds_of(bolt.context)
        check_feeds(feeds, bolt.record_id)
        if not bolt.dedupe_secs > 0:
            raise OptionError(f"dedupe_secs must be above 0, not {bolt.dedupe_secs}")
        self._readers = {(f.component, f.stream): _Reader(f, listed(bolt.record_id)) for f in feeds}
        self.scope = open_scope(bolt)
        self.applied: dict[bytes | None, None] = {}  # record ids since the last commit
        self._held: list[Any] = []
        self._wait_secs = 0.0

    def admit(self, tups: Tuples) -> Admitted:
        """Fail the inputs that lack a key or record id, and look up the others."""
        reader = self._readers[tups.component, tups.stream]
        if reader.problem(tups.values):
            tups = self._without_bad(tups, reader)
        keys = keys_of(list(map(reader.key, tups.values)))
        if not reader.record_id:
            return Admitted(tups, reader.feed, keys, list(repeat(None, len(keys))), set())
        # The record id comes first, so that ids which count up are stored side by side.
        given = keys_of(list(map(reader.record_id, tups.values)))
        ids = names_of(list(map(reader.mark.join, zip(given, keys, strict=True))))
        with self.restart_on_error():
            return Admitted(tups, reader.feed, keys, ids, self.scope.seen(ids))

    def _without_bad(self, tups: Tuples, reader: _Reader) -> Tuples:
        good = []
        for tup in tups:
            if problem := reader.problem([tup.values]):
                self.refuse(tup, ValueError(problem))
            else:
                good.append(tup)
        ids, values = [each.id for each in good], [each.values for each in good]
        return Tuples(ids, tups.component, tups.stream, tups.task, values)

    def refuse(self, tup: Tuple, error: Exception) -> None:
        self._bolt.fail(tup)
        self.report(error, tup)

    def report(self, error: Exception, tup: Tuple | None = None) -> None:
        self._bolt.raise_exception(error, tup)
        if self._bolt.exit_on_exception:
            raise RestartTask from error

    def hold(self, tups: Tuples) -> None:
        """Ack these at the next commit, and ask for one."""
        self._held += tups.ids
        self._bolt.runtime_context.save_within(self._wait_secs)

    def commit(self, changes: Changes) -> None:
        changes.seen = [each for each in self.applied if each]
        if changes:
            clock = self._bolt.runtime_context.clock
            began = clock()
            with self.restart_on_error():
                self.scope.commit(changes, self._bolt.dedupe_secs)
            self._wait_secs = min(_WAIT_RATIO * (clock() - began), _LONGEST_WAIT_SECS)
        self.applied.clear()
        self._bolt.ack_all(self._held)
        self._held = []

    @contextmanager
    def restart_on_error(self) -> Iterator[None]:
        """After an error in the block, memory may differ from the store, so the task restarts."""
        try:
            yield
        except Exception as error:
            self._bolt.fail_all(self._held)
            self._bolt.raise_exception(error)
            raise RestartTask from error


D = TypeVar("D", bound=DurableBolt)


class DurableOperator(BoltOperator[D]):
    def __init__(self, bolt: D) -> None:
        super().__init__(bolt)
        self.takes_batches = True

    @cached_property
    def inputs(self) -> DurableInputs:
        """Opens the store. That waits for `initialize`, which may set `record_id`."""
        return DurableInputs(self.component)

    @abstractmethod
    def _load(self) -> None:
        """Read what must be in memory before the first input."""

    @abstractmethod
    def _apply(self, batch: Tuples) -> None:
        """Change what is in memory, and hold the inputs' acks."""

    @abstractmethod
    def _commit(self) -> None:
        """Store the changes, and ack their inputs."""

    def restore(self) -> None:
        with self.restart_on_error():
            self._load()

    def process(self, batch: Tuples) -> None:
        self.hooks.process_all(self._apply, batch)

    def save(self) -> None:
        self.hooks.call(self._commit)
