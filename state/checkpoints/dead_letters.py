"""One namespace's dead letters in a database.

A letter is added with a checkpoint's parts, and exists once that checkpoint is committed. A user
asks for its replay by marking its row. The row goes with the checkpoint that holds the effect of
that replay, so a crash neither loses nor repeats it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any

from squall.checkpoints.records import DeadLetter, step_of
from squall.state.checkpoints.commits import CheckpointTables
from squall.state.checkpoints.routing import replay_obstacle
from squall.state.store import tables
from squall.stream.topology import Topology

_PAGE_ROWS = 1000
_PAGE_BYTES = 4 << 20  # of payloads, each of which may be as large as a tuple
_COLUMNS = "id, time, component, task, source, stream, payload, reason, spout, position"
_ORIGIN = "component, source, stream"
_COMMITTED = "scope = ? AND checkpoint <= (SELECT checkpoint FROM squall_commits WHERE scope = ?)"


class DeadLetters:
    """The caller holds a transaction for each method that changes anything."""

    def __init__(self, checkpoints: CheckpointTables) -> None:
        self._database, self._scope = checkpoints.database, checkpoints.scope

    def _select(
        self, columns: str, condition: str, *arguments: Any, then: str = ""
    ) -> Sequence[Any]:
        """The committed letters' rows that meet an SQL condition."""
        statement = (
            f"SELECT {columns} FROM squall_dead_letters WHERE {_COMMITTED} AND ({condition})"
        )
        return self._database.run(f"{statement} {then}", self._scope, self._scope, *arguments)

    def count(self, condition: str = "1 = 1", *arguments: Any) -> int:
        return int(self._select("count(*)", condition, *arguments)[0][0])

    def read(self, condition: str = "1 = 1", *arguments: Any) -> Iterator[DeadLetter]:
        """The letters that meet an SQL condition, oldest first."""
        within = f"id >= ? AND id <= ? AND ({condition})"
        for ids in self._pages(condition, *arguments):
            rows = self._select(_COLUMNS, within, ids[0], ids[-1], *arguments, then="ORDER BY id")
            yield from map(_letter, rows)

    def ids(self, condition: str, *arguments: Any) -> list[int]:
        return [id_ for page in self._pages(condition, *arguments) for id_ in page]

    def _pages(self, condition: str, *arguments: Any) -> Iterator[list[int]]:
        """The ids, in lists whose letters can be read at once."""
        last, later, order = 0, f"id > ? AND ({condition})", f"ORDER BY id LIMIT {_PAGE_ROWS}"
        while rows := self._select("id, length(payload)", later, last, *arguments, then=order):
            page, room = [], _PAGE_BYTES
            for last, size in rows:
                page.append(last)
                if (room := room - size) <= 0:
                    yield page
                    page, room = [], _PAGE_BYTES
            if page:
                yield page

    def newest_id(self) -> int:
        return int(self._select("max(id)", "1 = 1")[0][0] or 0)

    def _groups(self, last_id: int) -> Iterator[tuple[str, list[str], int]]:
        """Each component, source and stream as they are stored, after their step, with a count."""
        for *names, count in self._select(
            f"{_ORIGIN}, count(*)", "id <= ?", last_id, then=f"GROUP BY {_ORIGIN}"
        ):
            yield step_of(*map(tables.shown, names)), names, count

    def count_by_step(self, last_id: int) -> Counter[str]:
        """How many each component, or each step of a flow, has set aside up to that one."""
        counts: Counter[str] = Counter()
        for step, _, count in self._groups(last_id):
            counts[step] += count
        return counts

    def between(self, first_id: int, last_id: int, step: str | None) -> tuple[Any, ...]:
        """An SQL condition and its arguments: for those letters, or only for one step's."""
        condition, ids = "id >= ? AND id <= ?", (first_id, last_id)
        if step is None:
            return condition, *ids
        origins = [names for own, names, _ in self._groups(last_id) if own == step]
        one_of = " OR ".join([f"({_ORIGIN}) = (?, ?, ?)"] * len(origins)) or "1 = 0"
        return f"{condition} AND ({one_of})", *ids, *chain.from_iterable(origins)

    def request_replay(
        self, letters: Iterable[DeadLetter], topology: Topology | None
    ) -> tuple[int, list[str]]:
        """Return how many will be replayed, and a sentence for each reason why others cannot be.

        This takes its own transaction. `topology` is None if none is running.
        """
        ids: list[int] = []
        obstacles: Counter[str] = Counter()
        for each in letters:
            if obstacle := replay_obstacle(each, topology):
                obstacles[obstacle] += 1
            else:
                ids.append(each.id)
        with self.transaction():
            self.set("replay", 1, ids)
        refusals = [f"{n:,} letter(s) cannot be replayed: {why}." for why, n in obstacles.items()]
        return len(ids), refusals

    def add(self, checkpoint: int, letters: Sequence[DeadLetter], now: float) -> None:
        """The caller has fenced the commit row, which makes its counter safe to read."""
        run, scope = self._database.run, self._scope
        ((last,),) = run("SELECT letters FROM squall_commits WHERE scope = ?", scope)
        run("UPDATE squall_commits SET letters = ? WHERE scope = ?", last + len(letters), scope)
        rows = [
            (
                *(
                    scope,
                    id_,
                    checkpoint,
                    round(now * 1000),
                    tables.text(each.component),
                    each.task,
                ),
                *(tables.text(each.source), tables.text(each.stream), each.payload),
                *(tables.text(each.reason), each.tag, tables.text(each.spout)),
                *(tables.text(each.position), 0, 0, 0),
            )
            for id_, each in enumerate(letters, last + 1)
        ]
        self._database.insert("squall_dead_letters", tables.DEAD_LETTERS, rows)

    def set(self, column: str, value: int, ids: Sequence[int]) -> None:
        """`column` is `replay`, `replayed_in` or `forwarded`."""
        self._database.run_each(
            f"UPDATE squall_dead_letters SET {column} = ? WHERE scope = ? AND id = ?",
            [(value, self._scope, each) for each in ids],
        )

    def delete(self, ids: Sequence[int]) -> None:
        rows = [(self._scope, each) for each in ids]
        self._database.run_each("DELETE FROM squall_dead_letters WHERE scope = ? AND id = ?", rows)

    def delete_all(self) -> None:
        self._database.run("DELETE FROM squall_dead_letters WHERE scope = ?", self._scope)

    def transaction(self) -> AbstractContextManager[object]:
        return self._database.transaction()

    def rename(self, renamed: Mapping[str, str], checkpoint: int) -> None:
        """Give the letters from before that checkpoint their components' new ids."""
        pairs = [tables.text(id_) for pair in renamed.items() for id_ in pair]
        for column in ("component", "source", "spout") if renamed else ():
            self._database.run(
                f"UPDATE squall_dead_letters SET {column} = "
                f"CASE {column} {'WHEN ? THEN ? ' * len(renamed)} ELSE {column} END "
                "WHERE scope = ? AND checkpoint < ?",
                *(*pairs, self._scope, checkpoint),
            )

    def on_commit(self, checkpoint: int, origins: Mapping[int, tuple[str, str]]) -> None:
        self._database.run_each(
            "UPDATE squall_dead_letters SET spout = ?, position = ? "
            "WHERE scope = ? AND checkpoint = ? AND tag = ?",
            [
                (*map(tables.text, each), self._scope, checkpoint, tag)
                for tag, each in origins.items()
            ],
        )
        self._database.run(
            "DELETE FROM squall_dead_letters WHERE scope = ? AND replayed_in > 0", self._scope
        )

    def roll_back(self, checkpoint: int) -> None:
        run, scope = self._database.run, self._scope
        run("DELETE FROM squall_dead_letters WHERE scope = ? AND checkpoint > ?", scope, checkpoint)
        run(
            "UPDATE squall_dead_letters SET replayed_in = 0 WHERE scope = ? AND replayed_in > 0",
            scope,
        )


def _letter(row: Sequence[Any]) -> DeadLetter:
    fields = dict(zip(_COLUMNS.split(", "), row, strict=True))
    fields |= {name: tables.shown(each) for name, each in fields.items() if isinstance(each, str)}
    return DeadLetter(**fields | {"time": fields["time"] / 1000})
