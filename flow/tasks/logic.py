"""What `process`, `join` and `lookup` do with one key's records and timers.

A join or lookup keeps records packed. That makes its state quick to store, and gives each result
copies of its own.
"""

from bisect import bisect_left, bisect_right
from typing import Any, Protocol

from squall.checkpoints.records import END_OF_TIME, MICROS
from squall.flow.calls import finished
from squall.flow.plan import steps
from squall.flow.tasks.copies import as_list, copy_of, deep_copy, listing
from squall.flow.tasks.failures import LateRecordError
from squall.state.store.codec import packer, unpack
from squall.state.times import seconds


class OneKey(Protocol):
    state: dict[Any, Any]
    micros: int  # the time of the record or timer
    results: list[tuple[Any, int]]  # each with its event time

    @property
    def reached(self) -> int: ...

    @property
    def has_tables(self) -> bool: ...

    def wake_at(self, micros: int) -> None: ...

    def wait_for_tables(self, micros: int) -> None: ...


class Logic:
    has_timers = True

    def on_record(self, key: OneKey, record: Any, side: int) -> None:
        raise NotImplementedError

    def redo(self, key: OneKey, record: Any, side: int) -> None:
        """Change the state as `on_record` once did, because a later record has failed."""
        self.on_record(key, record, side)

    def on_timer(self, key: OneKey, name: str) -> None:
        raise NotImplementedError


class _Process(Logic):
    def __init__(self, step: steps.Process) -> None:
        self.has_timers = step.on_timer is not None
        self._on_record = listing(step.on_record)
        self._on_timer = step.on_timer and listing(step.on_timer)

    def on_record(self, key: OneKey, record: Any, side: int) -> None:
        if (returned := self._on_record(key, record)) is not None:
            _add_results(key, returned)

    def on_timer(self, key: OneKey, name: str) -> None:
        if self._on_timer and (returned := self._on_timer(key, name)) is not None:
            _add_results(key, returned)


def _add_results(key: OneKey, returned: Any) -> None:
    """A result may be part of the state, which the next record will change."""
    if type(returned) is not list:
        returned = [] if (awaited := finished(returned)) is None else as_list(awaited)
    for each in returned:
        key.results.append((copy_of(each, deep_copy), key.micros))


class _Join(Logic):
    """For each side, the state has the times of its records in order, and the records.

    A record is kept until time has passed the last moment at which a partner could be stamped.
    """

    def __init__(self, step: steps.Join) -> None:
        self._within, self._keeps_unmatched = round(step.within_secs * MICROS), step.keeps_unmatched
        self._lag = step.input_time.lag_secs if step.input_time else None
        self._pack = packer()

    def on_record(self, key: OneKey, record: Any, side: int) -> None:
        if self._lag is not None and key.micros < (reached := key.reached):
            needed = self._lag + seconds(reached - key.micros)
            raise LateRecordError(
                "It is late: the input has ended."
                if reached == END_OF_TIME
                else "It is late: its partners may have been dropped. It would have needed "
                f"lag_secs of {needed:g}, and that is {self._lag:g}."
            )
        self.redo(key, record, side)

    def redo(self, key: OneKey, record: Any, side: int) -> None:
        state, time, packed = key.state, key.micros, self._pack(record)
        if not state:
            state.update(times=[[], []], records=[[], []], unmatched=[])
        own_times, other_times = state["times"][side], state["times"][1 - side]
        first = bisect_left(other_times, time - self._within)
        after = bisect_right(other_times, time + self._within, first)
        for at in range(first, after):
            own, other = unpack(packed), unpack(state["records"][1 - side][at])
            key.results.append(((other, own) if side else (own, other), max(time, other_times[at])))
        at = bisect_right(own_times, time)
        own_times.insert(at, time)
        state["records"][side].insert(at, packed)
        if side:
            state["unmatched"][first:after] = [False] * (after - first)
        else:
            state["unmatched"].insert(at, first == after)
        if at == 0:
            self._set_timer(key)

    def _set_timer(self, key: OneKey) -> None:
        due = min(times[0] for times in key.state["times"] if times) + self._within + 1
        # An inner join's timer only frees space, so it waits until it can drop more at once.
        key.wake_at(due if self._keeps_unmatched else due + self._within // 2)

    def on_timer(self, key: OneKey, name: str) -> None:
        if not (state := key.state):
            return
        oldest_kept = max(key.micros, key.reached) - self._within
        for side, (times, records) in enumerate(zip(state["times"], state["records"], strict=True)):
            over = bisect_left(times, oldest_kept)
            if not side:
                for at in range(over if self._keeps_unmatched else 0):
                    if state["unmatched"][at]:
                        key.results.append(((unpack(records[at]), None), times[at] + self._within))
                del state["unmatched"][:over]
            del times[:over], records[:over]
        if any(state["times"]):
            self._set_timer(key)
        else:
            state.clear()


class _Lookup(Logic):
    """The state has the table's latest record, and the records that wait for the table."""

    def __init__(self, step: steps.Keyed) -> None:
        self._pack = packer()
        time = step.parents[1].event_time
        self._goes_by_arrival = not time or bool(
            time.problem
        )  # and not by the clock, which may jump

    def on_record(self, key: OneKey, record: Any, side: int) -> None:
        state = key.state
        if side:
            if self._goes_by_arrival or key.micros >= state.get("time", key.micros):
                state.update(time=key.micros, latest=self._pack(record))
        elif key.has_tables and "waiting" not in state:
            key.results.append(((record, _latest(key)), key.micros))
        else:
            state.setdefault("waiting", []).append([self._pack(record), key.micros])
            state["earliest"] = min(key.micros, state.get("earliest", key.micros))
            key.wait_for_tables(state["earliest"])

    def on_timer(self, key: OneKey, name: str) -> None:
        key.state.pop("earliest", None)
        waiting = key.state.pop("waiting", ())
        key.results = [((unpack(record), _latest(key)), time) for record, time in waiting]


def _latest(key: OneKey) -> Any:
    return unpack(key.state["latest"]) if "latest" in key.state else None


def logic_for(step: steps.Keyed) -> Logic:
    if isinstance(step, steps.Process):
        return _Process(step)
    return _Join(step) if isinstance(step, steps.Join) else _Lookup(step)
