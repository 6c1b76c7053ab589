"""The base of the bolts that write to a destination outside the cluster.

A sink runs in one of two ways, and `is_exact` says which.

- With checkpoints it acks each input at once, and keeps it in the next checkpoint. It writes after
  the commit, and after a crash it is asked to write the same transaction again.
- With `eager=True`, or without checkpoints, it holds its inputs for `batch_secs`, writes them, and
  only then acks them. A crash in between repeats them.

A subclass declares `eager: Eager = False` among its options, and defines `write`, which serves both
ways. `write` raises `Outage` while the destination is away, and is then called again. It returns
the rows that the destination refuses, which become dead letters if there are checkpoints. Any other
exception restarts the task.

Override `collect` to refuse rows before they enter a checkpoint (`refuse`), or to write them as
they arrive. A sink that keeps something other than rows in the checkpoint also overrides `prepare`,
`commit`, `abort` and `process_timer`, and uses `hold`, `ack_held` and `retry` itself.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from operator import itemgetter
from typing import Annotated, Any, NamedTuple, TypeVar

from squall.checkpoints.plan import Declaration, Role
from squall.checkpoints.retries import Verdict
from squall.cluster.settings.masking import redact
from squall.runtime.context import RestartTask
from squall.runtime.tuples import Tuples
from squall.sdk.component import Component
from squall.sdk.options import ConfigurableBolt, Feed, T, feeds_of
from squall.state.transactional import Transaction, TransactionalBolt
from squall.stream import python_values
from squall.stream.backoff import Backoff
from squall.stream.values import as_array

Row = Sequence[Any]
Refusals = dict[int, str]  # the reason for each refused row, by its position
Eager = Annotated[
    bool, "Write at once, without waiting for a checkpoint. A crash may then repeat some output."
]
R = TypeVar("R")

_SHOWN_CHARACTERS = 500
_LONGEST_RETRY_SECS = 2.0
# With this much output in memory, the sources pause for a checkpoint.
_MAX_WAITING_ROWS, _MAX_WAITING_BYTES = 200_000, 32 << 20


class Outage(Exception):
    """The destination takes nothing now. The same output may succeed later."""


class Rows(NamedTuple):
    """The values of consecutive inputs from one stream."""

    feed: Feed
    values: list[Row]


def pick(rows: list[Row], feed: Feed, fields: Sequence[str]) -> list[Row]:
    """Each row's values for those fields."""
    if list(fields) == list(feed.fields):
        return rows
    getter = itemgetter(*feed.positions(fields, "it"))
    return list(map(getter, rows) if len(fields) > 1 else zip(map(getter, rows)))


def records_in(rows: Rows, field: str, members: Sequence[str] | None) -> list[Any]:
    """Each row's value for that field. Given `members`, each dict then has just those."""
    records = list(map(itemgetter(rows.feed.fields.index(field)), rows.values))
    if not members:
        return records
    return [{k: each.get(k) for k in members} if type(each) is dict else each for each in records]


def retry(component: Component, awaited: str, action: Callable[[], R]) -> R:
    """Call it until it raises no `Outage`. The task does nothing else, so the spouts slow."""
    backoff, failures = Backoff(), count(1)
    while True:
        try:
            return action()
        except Outage as error:
            # Each attempt writes something, so that the worker knows that the task is alive.
            text = redact(f"Waiting for {awaited}: {error}")
            if next(failures) == 2:
                component.runtime_context.error(text)
            else:
                component.log(text, "warn")
            time.sleep(backoff.after_death(0, _LONGEST_RETRY_SECS))


class Sink(ConfigurableBolt[T], TransactionalBolt):
    auto_ack = False

    destination = "the destination"  # as errors name it; secrets in a URL are masked
    batch_size, batch_secs = 5000, 0.02  # how many inputs it holds unacked, and for how long

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.held: list[Any] = []  # the ids of the inputs that are acked once they are written
        self._waiting: list[Rows] = []
        self._lines: list[list[bytes]] = []  # each of those as JSON, for the checkpoint
        self._waiting_rows = self._waiting_bytes = 0
        self._prepared: tuple[Any, list[Rows]] = None, []  # spares `commit` the parsing

    @classmethod
    def declaration(cls, conf: Mapping[str, Any]) -> Declaration:
        is_eager = getattr(cls.options_type.of(conf), "eager", False)
        return Declaration(Role.EAGER if is_eager else Role.SINK)

    @cached_property
    def is_exact(self) -> bool:
        """Whether it writes after each commit. Known from `initialize` on."""
        role = self.declaration(self.storm_conf).role
        return self.runtime_context.is_checkpointed and role is Role.SINK

    @cached_property
    def feeds(self) -> dict[tuple[str, str], Feed]:
        """By component and stream."""
        return {(feed.component, feed.stream): feed for feed in feeds_of(self.context)}

    def write(self, batches: Sequence[Rows], transaction: Transaction | None) -> Refusals:
        """Write the rows in order. Return those refused, by their position among all the batches.

        Given a transaction, store it as a marker together with the rows. If the marker is there
        already, write nothing, and return the same refusals as the first time. After an update, a
        batch may have a feed that the topology no longer has.
        """
        raise NotImplementedError

    # Input

    def process_all(self, tups: Tuples) -> None:
        feed = self.feeds[tups.component, tups.stream]
        ids, rows, width = list(tups.ids), tups.values, len(feed.fields)
        if set(map(len, rows)) != {width}:
            problem = f"[{feed.component}] declares {width} fields"
            odd = {i: problem for i, row in enumerate(rows) if len(row) != width}
            ids = self.refuse(ids, rows, odd)
            rows = [row for row in rows if len(row) == width]
        if rows:
            self.collect(ids, Rows(feed, rows))

    def collect(self, ids: list[Any], rows: Rows) -> None:
        """Keep these inputs until it is time to write them."""
        lines = python_values.encode_lines(list(map(tuple, rows.values))) if self.is_exact else b""
        if not self._waiting or self._waiting[-1].feed != rows.feed:
            self._waiting.append(Rows(rows.feed, []))
            self._lines.append([])
        self._waiting[-1].values.extend(rows.values)
        self._lines[-1].append(lines)
        self._waiting_rows += len(ids)
        self._waiting_bytes += len(lines)
        self.hold(ids, self._waiting_rows, self._waiting_bytes)
        if len(self.held) >= self.batch_size:
            self.process_timer()
        elif self.held:
            self.set_timer(self.batch_secs)

    def hold(self, ids: list[Any], waiting_rows: int = 0, waiting_bytes: int = 0) -> None:
        """Ack these inputs if the next checkpoint will cover them, or else add them to `held`.

        The other arguments say how much output is now in memory, waiting for that checkpoint.
        """
        if self.is_exact:
            self.ack_all(ids)
            self.runtime_context.request_checkpoint(
                is_urgent=waiting_rows >= _MAX_WAITING_ROWS or waiting_bytes >= _MAX_WAITING_BYTES
            )
        else:
            self.held += ids

    def refuse(self, ids: list[Any], rows: Sequence[Row], bad: Mapping[int, str]) -> list[Any]:
        """Fail the open inputs whose positions are in `bad`, and return the others' ids."""
        if not bad:
            return ids
        self._report(rows, bad)
        for position, reason in sorted(bad.items()):
            self.runtime_context.fail([ids[position]], Verdict.REFUSED, reason)
        return [each for position, each in enumerate(ids) if position not in bad]

    def _report(self, rows: Sequence[Row], bad: Mapping[int, str]) -> None:
        first = min(bad)
        others = f" and {len(bad) - 1:,} more" if len(bad) > 1 else ""
        shown = repr(list(rows[first]))[:_SHOWN_CHARACTERS]
        self.runtime_context.error(f"Failed {shown}{others}: {bad[first][:_SHOWN_CHARACTERS]}")

    def _take_waiting(self) -> list[Rows]:
        batches, self._waiting, self._lines = self._waiting, [], []
        self._waiting_rows = self._waiting_bytes = 0
        return batches

    def retry(self, action: Callable[[], R]) -> R:
        return retry(self, self.destination, action)

    @contextmanager
    def or_restart(self) -> Iterator[None]:
        """For work that concerns earlier inputs too. The runtime would fail only the latest."""
        try:
            yield
        except Exception as error:
            self.raise_exception(error)
            raise RestartTask from error

    # Writing before the ack

    def process_timer(self) -> None:
        if not self.held:
            return
        batches = self._take_waiting()
        with self.or_restart():
            refused = self.retry(lambda: self.write(batches, None))
        if refused:
            rows = [row for each in batches for row in each.values]
            self.held = self.refuse(self.held, rows, refused)
        self.ack_held()

    def ack_held(self) -> None:
        held, self.held = self.held, []
        self.ack_all(held)

    # Writing after the commit

    def prepare(self) -> Any:
        prepared = [
            [feed.component, feed.stream, list(feed.fields), b"".join(lines)]
            for (feed, _), lines in zip(self._waiting, self._lines, strict=True)
        ]
        self._prepared = prepared, self._take_waiting()
        return prepared or None

    def commit(self, prepared: Any, transaction: Transaction) -> None:
        (own, batches), self._prepared = self._prepared, (None, [])
        if prepared is not own:
            batches = [
                Rows(Feed(component, stream, fields, None), python_values.decode(as_array(lines)))
                for component, stream, fields, lines in prepared
            ]
        if refused := self.retry(lambda: self.write(batches, transaction)):
            rows = [row for each in batches for row in each.values]
            feeds = [each.feed for each in batches for _ in each.values]
            self._report(rows, refused)
            for at, reason in sorted(refused.items()):
                feed = feeds[at]
                values = self.as_input(feed, rows[at])
                self.runtime_context.dead_letter(values, reason, feed.component, feed.stream)

    def as_input(self, feed: Feed, row: Row) -> Row:
        """The tuple that a collected row was made of, so that its dead letter can be replayed."""
        return row

    def abort(self) -> None:
        self._take_waiting()
        self._prepared = None, []
