"""Decides when a bolt's number of tasks changes, from what each interval says that it needs.

- It gets more tasks when it has been overloaded for two intervals in a row. After two guesses at
  the demand it waits longer, because the last guess may be clearing a backlog that it cannot see.
- It gets fewer when it has needed clearly fewer throughout the *down delay*. Each time that tasks
  had to be added soon after they were taken away, that delay doubles.
- If added tasks have not raised its capacity in any interval, they share something that is the real
  limit. They are taken away, and not tried again for a long while.
- A bolt that asks for resources gets only as many tasks as fit.

All that must outlast a leader is in the topology's recorded decisions. A new leader loses only the
recent intervals, and so waits for more.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import pairwise, takewhile

from msgspec.structs import replace

from squall.cluster.protocol.messages import Report
from squall.cluster.store.records import Decision, Deployment, Program
from squall.nimbus import lifecycle, programs
from squall.nimbus.autoscaling.limits import Limits, limits_of
from squall.nimbus.autoscaling.load import BoltLoad, Load, Sampler, is_steady
from squall.nimbus.autoscaling.room import Room, Shortage
from squall.nimbus.autoscaling.sizing import Cause, Need, Why, full_host, size
from squall.stream.errors import SquallError
from squall.stream.layout import components_by_task

DECISIONS_KEPT = 50
_CLEARLY_FEWER = 0.7
_LEAST_GAIN = 0.25  # of the capacity that the added tasks should have brought
_LEAST_JUDGED = 1.25  # times the tasks. The gain from fewer could be lost in noise.
_SOON = 3  # down delays
_MOST_DOUBLINGS = 4
_REGRET_SECS = 86_400.0
# These are in intervals.
_PATIENCE, _PATIENCE_AFTER_GUESSES = 2, 12
_CATCH_UP = 30  # to clear a backlog
_RECENT = 60
_RETRY = 360  # until an increase that failed is tried again


class Autoscaler:
    """For one topology, during one term of a leader."""

    def __init__(self) -> None:
        self.advice: dict[str, Decision] = {}  # by bolt, as of the last interval
        self._sampler = Sampler()
        self._program: Program | None = None
        self._limits: dict[str, Limits] = {}
        self._overloaded: Counter[str] = Counter()  # intervals in a row
        self._saturated: Counter[str] = Counter()  # likewise, of those with a guessed demand
        self._needed: dict[str, deque[tuple[float, int]]] = defaultdict(deque)  # tasks, by time
        self._best: dict[tuple[str, int], float] = {}  # capacity, by bolt and its present tasks

    def record(self, report: Report, now: float) -> None:
        self._sampler.record(report, now)

    def step(self, deployment: Deployment, now: float, shortage: Shortage) -> Deployment:
        """Call about once a second. Returns the record with any new decisions, and their change."""
        if not is_steady(deployment):
            self._sampler.forget()
            self._overloaded.clear()
            self._saturated.clear()
            self.advice = {}
            if not deployment.changing:  # an inactive topology's load says nothing
                self._needed.clear()
            return deployment
        if not self._sampler.is_due(deployment.program.settings.autoscale_interval, now):
            return deployment
        load, earlier, self.advice = self._sampler.take(deployment, now), self.advice, {}
        if not load:
            return deployment
        self._advise(deployment, load, Room(deployment.program, shortage), now)
        new = [
            each
            for name, each in self.advice.items()
            if self._limits[name].is_automatic
            and _is_news(each, earlier.get(name), _past(deployment, name))
        ]
        return self._carry_out(deployment, new, now) if new else deployment

    def _follow(self, program: Program) -> None:
        if program != self._program:
            if not (self._program and self._program.identity == program.identity):
                self._needed.clear()
            self._program, self._limits = program, limits_of(program)

    def _advise(self, deployment: Deployment, load: Load, room: Room, now: float) -> None:
        program = deployment.program
        self._follow(program)
        interval, limits = program.settings.autoscale_interval, self._limits
        past = {name: _past(deployment, name) for name in limits}
        blocked = {n: why for n in limits if (why := _failed_lately(past[n], interval, now))}
        useless = self._without_gain(load, past, _RECENT * interval, now)
        blocked |= {name: why for name, (_, why) in useless.items()}
        manual = {name for name, each in limits.items() if not each.is_automatic}
        sizing = program.topology, load, limits, _CATCH_UP * interval, blocked
        for name, need in size(*sizing).items() if program.requests else ():
            one_more = len(load.bolts[name].busy) + 1
            wants_more = need.is_overloaded and one_more <= need.most
            if wants_more and (why := room.obstacle({name: one_more})):
                blocked[name] = why
        # Advice may count on other advice being taken, but a decision may not.
        needs = size(*sizing, fixed=manual)
        needs |= {name: each for name, each in size(*sizing).items() if name in manual}
        counts = {name: len(each.busy) for name, each in load.bolts.items()}
        advised = {}
        for name, need in needs.items():
            count = counts[name]
            self._note(name, need, _down_delay(past[name], limits[name], now), now)
            found = (
                _undone(past[name], count, deployment.rollback_reason, _RECENT * interval, now)
                or useless.get(name)
                or self._new_count(name, need, count, past[name], interval, now)
            )
            if found:
                advised[name] = found
        # A bolt that is over its target grows with the others, or their pause could saturate it.
        growing = {name for name, (tasks, _) in advised.items() if tasks > counts[name]}
        for name, need in needs.items():
            leaders = growing if name in manual else growing - manual
            if leaders and (tasks := min(need.tasks, need.most)) > counts[name]:
                advised.setdefault(name, (tasks, need.why))
        self.advice = {
            name: Decision(now, name, counts[name], tasks, *why, load.bolts[name].capacity)
            for name, (tasks, why) in advised.items()
        }
        decided = (each for name, each in self.advice.items() if name not in manual)
        self.advice |= room.fitted(decided)

    def _without_gain(
        self, load: Load, past: dict[str, list[Decision]], recent_secs: float, now: float
    ) -> dict[str, tuple[int, Why]]:
        """A first interval is not judged, because the new tasks' caches may be cold."""
        earlier, self._best, found = self._best, {}, {}
        for name, bolt in load.bolts.items():
            key = name, len(bolt.busy)
            best = self._best[key] = max(earlier.get(key, 0.0), bolt.capacity)
            last = next(reversed(_changes(past.get(name, ()))), None)
            if key in earlier and last and now - last.time < recent_secs:
                found[name] = _taken_back(last, bolt, best, self._limits[name])
        return {name: each for name, each in found.items() if each}

    def _note(self, name: str, need: Need, delay: float, now: float) -> None:
        self._overloaded[name] = self._overloaded[name] + 1 if need.is_overloaded else 0
        is_guess = need.is_overloaded and need.why.cause is Cause.SATURATED
        self._saturated[name] = self._saturated[name] + 1 if is_guess else 0
        needed = self._needed[name]
        needed.append((now, need.in_use))
        while len(needed) > 1 and now - needed[1][0] >= delay:
            needed.popleft()

    def _new_count(
        self, name: str, need: Need, count: int, past: list[Decision], interval: float, now: float
    ) -> tuple[int, Why] | None:
        limits, hold = self._limits[name], None
        # A guess is large, so catching up after the pause of a change must not be enough for it.
        intervals = self._saturated[name] or self._overloaded[name]
        if intervals >= _patience(need, past, _RECENT * interval, now):
            if (tasks := min(need.tasks, need.most)) > count:
                return tasks, need.why
            if need.obstacle:
                hold = count, Why(need.obstacle.cause, f"{need.why.text} {need.obstacle.text}")
        if limits.state_at_risk:
            return hold
        if count > limits.most or (count < limits.least and count < need.most):
            text = f"It is to have from {limits.least} to {limits.most} tasks."
            return min(max(count, limits.least), limits.most), Why(Cause.LIMIT, text)
        return self._fewer(name, need, count, _down_delay(past, limits, now), now) or hold

    def _fewer(
        self, name: str, need: Need, count: int, delay: float, now: float
    ) -> tuple[int, Why] | None:
        limits, needed = self._limits[name], self._needed[name]
        if now - needed[0][0] < delay or max(n for _, n in needed) > _CLEARLY_FEWER * count:
            return None
        # The load may have fallen within the first interval, which would then need a second step.
        tasks = max(limits.least, *(n for _, n in list(needed)[1:] or needed))
        text = f"It has needed fewer tasks for {delay:g} s. {need.why.text}"
        return (tasks, Why(Cause.IDLE, text)) if tasks < count else None

    def _carry_out(self, deployment: Deployment, new: list[Decision], now: float) -> Deployment:
        counts = {each.component: each.after for each in new if each.after != each.before}
        if counts:
            try:
                program = programs.rebalanced(deployment.program, None, {}, counts, {})
                deployment = lifecycle.change(deployment, program, None, now)
            except SquallError as error:
                new = [_refused(e, str(error)) if e.component in counts else e for e in new]
            for name in counts:
                self._needed[name].clear()
        return replace(deployment, decisions=(*deployment.decisions, *new)[-DECISIONS_KEPT:])


def keeping_counts(running: Program, update: Program) -> Program:
    """The update, with as many tasks as its autoscaled bolts have now. Their load will go on."""
    counts, before = Counter(components_by_task(running.executors).values()), limits_of(running)
    kept = {
        name: min(max(counts[name], own.least), own.most)
        for name, own in limits_of(update).items()
        if name in before and before[name].is_automatic and own.is_automatic
        if not own.state_at_risk
    }
    return programs.rebalanced(update, None, {}, kept, {}) if kept else update


def _refused(decision: Decision, problem: str) -> Decision:
    reason = f"It cannot have {decision.after} tasks: {problem}"
    return replace(decision, after=decision.before, cause=Cause.UNDONE, reason=reason)


def _past(deployment: Deployment, bolt: str) -> list[Decision]:
    return [each for each in deployment.decisions if each.component == bolt]


def _changes(past: Sequence[Decision]) -> list[Decision]:
    return [each for each in past if each.after != each.before]


def _is_news(decision: Decision, earlier: Decision | None, past: Sequence[Decision]) -> bool:
    """A cause for adding nothing is recorded when it has held for two intervals, and only once."""
    if decision.after != decision.before:
        return True
    if not (earlier and earlier.cause == decision.cause):
        return False
    since = list(takewhile(lambda each: each.after == each.before, reversed(past)))
    return all(each.cause != decision.cause for each in past[-len(since) - 1 :])


def _patience(need: Need, past: Sequence[Decision], recent_secs: float, now: float) -> int:
    guesses = [e for e in past[-2:] if e.cause == Cause.SATURATED and now - e.time < recent_secs]
    has_guessed = need.why.cause is Cause.SATURATED and len(guesses) == 2
    return _PATIENCE_AFTER_GUESSES if has_guessed else _PATIENCE


def _down_delay(past: Sequence[Decision], limits: Limits, now: float) -> float:
    delay = limits.down_delay
    for down, up in pairwise(each for each in _changes(past) if now - each.time < _REGRET_SECS):
        if (
            down.cause == Cause.IDLE
            and up.after > up.before
            and up.time - down.time < _SOON * delay
        ):
            delay = min(2 * delay, limits.down_delay * 2**_MOST_DOUBLINGS)
    return delay


def _undone(
    past: Sequence[Decision], count: int, rollback_reason: str | None, recent: float, now: float
) -> tuple[int, Why] | None:
    """Nimbus has taken the last change back, or has found no room for it."""
    if not (past and rollback_reason and now - past[-1].time < recent):
        return None
    last, problem = past[-1], rollback_reason.partition("\n")[0][:300]
    text = f"The change to {last.after} tasks was undone: {problem}"
    return (count, Why(Cause.UNDONE, text)) if last.before == count != last.after else None


def _taken_back(
    last: Decision, bolt: BoltLoad, capacity: float, limits: Limits
) -> tuple[int, Why] | None:
    """Tasks that have time to spare are less efficient, so only busy ones are judged."""
    count = len(bolt.busy)
    if not last.after == count >= _LEAST_JUDGED * last.before:
        return None
    hoped = last.capacity * (last.after / last.before - 1)
    is_busy = max(bolt.busy) > limits.overload
    if not is_busy or capacity - last.capacity >= _LEAST_GAIN * hoped:
        return None
    shared = "Its tasks wait for something that they share, such as a database."
    text = (
        f"{count} tasks can take {capacity:,.0f} tuples a second, and {last.before} could "
        f"take {last.capacity:,.0f}. {why.text if (why := full_host(bolt)) else shared}"
    )
    tasks = max(last.before, limits.least)
    return (tasks, Why(Cause.NO_GAIN, text)) if tasks < count else None


def _failed_lately(past: Sequence[Decision], interval: float, now: float) -> Why | None:
    """The last failed increase, until it may be tried again. Each failure doubles that wait."""
    failed = [e for e in past if e.cause == Cause.NO_GAIN and e.after < e.before]
    failed += [e for e in past if e.cause == Cause.UNDONE]
    if not failed:
        return None
    last = max(failed, key=lambda each: each.time)
    wait = _RETRY * interval * 2 ** min(len(failed) - 1, _MOST_DOUBLINGS)
    return Why(Cause(last.cause), last.reason) if now - last.time < wait else None
