"""What stateful and windowed bolts share: keys, record ids, and their part in checkpoints.

Changes are made in memory, over the stored rows (see `TaskState`), and an input is acked at once.
The next checkpoint stores them together with the sources' positions, and a rollback discards them.
If the rows cannot be read, or memory may be in a wrong state, the task restarts.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from inspect import iscoroutinefunction
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar
from zlib import crc32

from msgspec.structs import replace

from squall.checkpoints.messages import Committed, Cut, Restore
from squall.checkpoints.retries import Verdict
from squall.runtime.context import RestartTask, TaskContext
from squall.runtime.tuples import Tuple, Tuples
from squall.sdk.bolt import Bolt, BoltOperator
from squall.sdk.hooks.callers import describe
from squall.sdk.hooks.inspection import overrides, required_hooks
from squall.sdk.options import Feed, OptionError, feeds_of
from squall.sdk.specs import Config, Inputs, Parallelism, Spec, mistake
from squall.state import liveness
from squall.state.store.codec import Key, keys_of
from squall.state.store.named import open_database
from squall.state.store.overlay import TaskState
from squall.state.store.scope import Rows
from squall.state.store.tables import names_of
from squall.stream.topology import Grouping

UNKEYED = "must be grouped by fields, which are then the key, or globally"
_MAX_CHANGED_ROWS = 500_000  # bounds the memory for changes between two checkpoints
_OTHER_HOOKS = (
    *("initialize", "report", "close", "process_late", "process_tick"),
    *("process_timer", "process_key_timer", "process_expired"),
)


class DurableBolt(Bolt):
    """Its inputs are grouped by fields, which are the key, or globally. No hook is `async`."""

    record_id: Sequence[str] = ()
    """Fields that tell the records of a key and stream apart. Name them to drop duplicates
    that the source itself holds, or that a spout which cannot rewind sends again."""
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
        raise mistake(f"{name} cannot set auto_ack: Squall acks its inputs")
    for hook in main, *_OTHER_HOOKS:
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
    seen: set[bytes]  # those of the ids that earlier batches have had


D = TypeVar("D", bound=DurableBolt)


class DurableOperator(BoltOperator[D]):
    state: TaskState  # new at each restore

    def __init__(self, bolt: D) -> None:
        super().__init__(bolt)
        self.takes_batches = False  # it anchors to single inputs
        self.acks_after_batch = True
        self.is_restored = False
        self._stored: Rows | None = None
        self._has_early_timer = False  # it came due before the first restore

    @abstractmethod
    def _load(self) -> None:
        """Forget what is in memory, and read what must be there before the first input."""

    def _apply(self, inputs: Admitted) -> None:
        """Change the state. Inputs that have not been failed are acked afterwards."""
        raise NotImplementedError

    @abstractmethod
    def _flush(self) -> Cut:
        """Put all changes into `state`. Return the cut, but for those."""

    def open(self, context: TaskContext) -> None:
        super().open(context)
        liveness.watch(context)
        bolt = self.component
        with self.restart_on_error():
            feeds = feeds_of(bolt.context)
            check_feeds(feeds, bolt.record_id)
            if not bolt.dedupe_secs > 0:
                raise OptionError(f"dedupe_secs must be above 0, not {bolt.dedupe_secs}")
            record_id = listed(bolt.record_id)
            self._readers = {(f.component, f.stream): _Reader(f, record_id) for f in feeds}

    def restore(self, restore: Restore) -> None:
        """Connect again. What caused the rollback may have broken the connection too, and a clear
        gives the state a new name, and so a new file."""
        if self._stored:
            self._stored.database.close()
            self._stored, self.context.has_store = None, False
        with self.restart_on_error():
            self._stored = Rows(*open_database(self.component, restore.name))
            self.state = TaskState(self._stored, restore.checkpoint)
            self.is_restored = True
            self._load()
        if self._has_early_timer:
            self._has_early_timer = False
            self.context.set_timer(0)

    def process(self, batch: Tuples) -> None:
        with self.restart_on_error():
            self._apply(self._admit(batch))
        self.context.current = ()
        self.context.ack(batch.ids)
        if self._is_full:
            self.context.request_checkpoint(is_urgent=True)

    @property
    def _is_full(self) -> bool:
        return self.state.changed_rows >= _MAX_CHANGED_ROWS

    def on_tick(self, tick: Tuple) -> None:
        if self.is_restored:
            with self.context.own_call():
                super().on_tick(tick)

    def on_timer(self, key: Hashable) -> None:
        self._has_early_timer = not self.is_restored
        if self.is_restored:
            with self.context.own_call():
                super().on_timer(key)

    def save(self, checkpoint: int) -> Cut:
        with self.restart_on_error():
            cut = self._flush()
            return replace(cut, changes=self.state.cut(checkpoint, self.component.dedupe_secs))

    def on_commit(self, committed: Committed) -> None:
        self.state.on_commit()

    def _admit(self, tups: Tuples) -> Admitted:
        """Set aside the inputs that lack a key or record id, and look up the others."""
        reader = self._readers[tups.component, tups.stream]
        if reader.problem(tups.values):
            tups = self._without_bad(tups, reader)
        keys = keys_of(list(map(reader.key, tups.values)))
        if not reader.record_id:
            return Admitted(tups, reader.feed, keys, list(repeat(None, len(keys))), set())
        # The record id comes first, so that ids which count up are stored side by side.
        given = keys_of(list(map(reader.record_id, tups.values)))
        ids = names_of(list(map(reader.mark.join, zip(given, keys, strict=True))))
        return Admitted(tups, reader.feed, keys, ids, self.state.seen(ids))

    def _without_bad(self, tups: Tuples, reader: _Reader) -> Tuples:
        good = []
        for tup in tups:
            if problem := reader.problem([tup.values]):
                self._fail(tup, ValueError(problem), Verdict.REFUSED)
            else:
                good.append(tup)
        ids, values = [each.id for each in good], [each.values for each in good]
        return Tuples(ids, tups.component, tups.stream, tups.task, values)

    def _fail(self, tup: Tuple, error: Exception, verdict: Verdict = Verdict.RAISED) -> None:
        self.context.fail([tup.id], verdict, describe(error))
        self._on_error(error, tup)

    def _on_error(self, error: Exception, tup: Tuple | None = None) -> None:
        self.component.raise_exception(error, tup)
        if self.component.exit_on_exception and not self.context.retries_inputs:
            raise RestartTask from error
