"""The participant of a spout.

A spout that can rewind tags its own tuples, and saves its positions at each cut. The worker acts
for any other: it replaces the roots of the spout's tuples with a tag, and acks those roots when a
checkpoint that holds their effects is committed. After a rollback it fails the rest.
"""

from itertools import chain, groupby

from msgspec.structs import replace

from squall.checkpoints.messages import Directive, Restored, Split, SplitState, Want
from squall.checkpoints.participant import Participant, Phase, Reporter, Saved
from squall.checkpoints.plan import Plan
from squall.checkpoints.tags import key_of, split_key, tag
from squall.stream.batch import Batch
from squall.stream.exchange import Exchange
from squall.stream.ledger import TAG, Cause, Failure
from squall.stream.timing import NEVER

_MAX_PENDING = 100_000  # roots that wait for a commit, if the spout sets no lower limit
_BLOCKED_SECS = 5.0  # a spout that is silent this long is waiting for its source, and not behind
_DRY_SECS = 1.0  # in a job that ends, a spout that has had nothing for this long has finished


class SpoutParticipant(Participant):
    def __init__(
        self, task: int, plan: Plan, exchange: Exchange, reporter: Reporter, max_pending: int | None
    ) -> None:
        super().__init__(task, plan, exchange, reporter)
        self._max_pending = min(max_pending or _MAX_PENDING, _MAX_PENDING)
        self._roots: set[int] = set()  # released since the last cut
        self._cut_roots: set[int] = set()  # released before it, and not yet committed
        self._cut_in = 0, 0  # the attempt and the checkpoint
        self._emitted: set[int] = set()  # tags, since the last cut
        # For a spout that lists no splits, the task is its one split.
        self._lists_splits = False
        self._told_state: SplitState | None = None
        self._state = SplitState.BEHIND
        self._dry_since = self._emitted_at = NEVER

    @property
    def may_poll(self) -> bool:
        directive = self._directive
        is_finished = self._state is SplitState.FINISHED and not self._lists_splits
        is_held = directive is None or directive.is_paused or is_finished
        return self.phase is Phase.RUNNING and not is_held

    def on_poll(self, has_emitted: bool, is_dry: bool, is_unordered: bool, now: float) -> None:
        """The spout has been asked for tuples."""
        if has_emitted or self._emitted_at == NEVER:
            self._dry_since, self._emitted_at = NEVER, now
        self._dry_since = min(now, self._dry_since) if is_dry else NEVER
        if self._plan.until_done and now - self._dry_since >= _DRY_SECS:
            self._set_state(SplitState.FINISHED)
        elif is_unordered:
            self._set_state(SplitState.UNORDERED)
        else:
            self._set_state(SplitState.CAUGHT_UP if is_dry else SplitState.BEHIND)

    def _set_state(self, state: SplitState) -> None:
        self._state = state
        if state is not self._told_state and not self._lists_splits:
            self.request_checkpoint()

    def pulse(self, now: float) -> None:
        is_silent = now - self._emitted_at >= _BLOCKED_SECS
        if self._state is SplitState.BEHIND and is_silent and not self.is_blocked():
            self._set_state(SplitState.CAUGHT_UP)

    def _release(self, batch: Batch) -> None:
        assert self._directive
        if self.role.takes_part:
            self._emitted.update(chain.from_iterable(batch.roots))
        else:
            own = tag(split_key(self.task, 0), self._directive.committed + 1)
            self._emitted.add(own)
            self._roots.update(chain.from_iterable(batch.roots))
            _replace_roots(batch, own)
        super()._release(batch)

    def pump(self, now: float) -> None:
        super().pump(now)
        if self._roots and len(self._roots) >= self._max_pending // 2:
            ledger = self._exchange.ledgers.get(self.task)
            if ledger and ledger.pending - len(ledger.verdicts) >= self._max_pending:
                self.request_checkpoint(Want.NOW)

    def _save(self, saved: Saved, now: float) -> None:
        self._cut_roots, self._roots = self._roots, set()
        self._cut_in = self.attempt, self._checkpoint
        emitted, self._emitted = list(set(map(key_of, self._emitted))), set()
        splits = saved.summary.splits
        if not self._lists_splits and self._state is not self._told_state:
            self._told_state = self._state
            splits = {0: Split(f"task {self._plan.index_of(self.task)}", self._state)}
        summary = replace(saved.summary, splits=splits, emitted=emitted)
        super()._save(saved._replace(summary=summary), now)

    def on_splits_listed(self) -> None:
        self._lists_splits = True

    def _on_commit(self, directive: Directive) -> None:
        super()._on_commit(directive)
        if ledger := self._exchange.ledgers.get(self.task):
            ledger.complete(sorted(self._cut_roots, key=_in_order))
        self._cut_roots = set()

    def restore(self, directive: Directive, restored: Restored) -> None:
        """The last cut may have been committed just before the rollback.

        Its number alone does not show that: a worker that has missed an assignment has missed
        attempts too, and one of those may have committed another checkpoint of that number.
        """
        super().restore(directive, restored)
        if self._cut_roots and self._cut_in == (directive.restored_attempt, directive.committed):
            self._on_commit(directive)
        if ledger := self._exchange.ledgers.get(self.task):
            for root in sorted(self._cut_roots | self._roots, key=_in_order):
                ledger.fail(root, Failure(Cause.LOST))
        self._cut_roots, self._roots, self._emitted = set(), set(), set()
        self._told_state, self._state = None, SplitState.BEHIND
        self._dry_since = self._emitted_at = NEVER

    def on_child_exit(self, cause: str, now: float, is_deliberate: bool = False) -> None:
        """The next child will emit again what this one never heard of, so that must not count."""
        super().on_child_exit(cause, now, is_deliberate)
        self._take_gate()
        if self._roots or self._cut_roots:
            self._roots, self._cut_roots = set(), set()
            self.on_rollback_needed(f"task {self.task} of [{self.component}] has restarted")


def _in_order(root: int) -> int:
    """Roots count up as they are emitted, but for the marks in their top bits."""
    return root % TAG


def _replace_roots(batch: Batch, own: int) -> None:
    lengths = batch.runs or [1] * len(batch.roots)
    if all(batch.roots):
        runs = [(True, batch.count)]
    else:
        groups = groupby(zip(batch.roots, lengths, strict=True), lambda each: bool(each[0]))
        runs = [(is_tracked, sum(each[1] for each in group)) for is_tracked, group in groups]
    batch.roots = [(own,) if is_tracked else () for is_tracked, _ in runs]
    batch.runs, batch.edges, batch.suspect = [n for _, n in runs], [0] * len(runs), False
    batch.measure()
