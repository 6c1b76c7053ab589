"""Answers one worker's requests for storage, one at a time.

A part's changes to keyed state are stored as one large value, which is quick. After the commit they
are *folded* into the keyed rows, which may be in another database. Folding the same changes twice
does no harm, and only those of the last commit can be outstanding. So a recovery simply folds all
of those again, before any key can change hands.

Each attempt takes the leases on the keyed rows, so a worker of an earlier attempt folds nothing.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from secrets import token_hex
from typing import Any

import msgspec
from msgspec.structs import replace

from squall.checkpoints import messages as m
from squall.checkpoints.layout import StateRefusedError, Stored, layout_of, next_commit
from squall.checkpoints.plan import Plan, Role
from squall.checkpoints.records import Commit, DeadLetter, Part, StoredInputs
from squall.cluster.host.state_location import StorageSetup, rows_elsewhere
from squall.cluster.settings.masking import redact
from squall.state.checkpoints.commits import HOME, CheckpointTables, Head
from squall.state.checkpoints.databases import Databases
from squall.state.checkpoints.dead_letters import DeadLetters
from squall.state.checkpoints.routing import subscription_of, task_for_replay, tasks_for
from squall.state.store import tables
from squall.state.store.scope import Changes, Scope, TaskShare, delete_scope
from squall.stream.errors import SquallError

_ABOVE_ANY_SUBMIT = 1 << 62  # the leases of format 1 began with the time of a submit
_LETTERS_IN_A_POLL = 10_000


class Storage:
    def __init__(self, setup: StorageSetup, clock: Callable[[], float] = time.monotonic) -> None:
        self._setup, self._clock = setup, clock
        self._plan = Plan(setup.topology, setup.components)
        self._databases = Databases(setup.location)
        self._renamed: dict[str, str] = {}  # by old id, until the first commit of an attempt
        self._scopes: dict[int, Scope] = {}  # of the tasks here that have keys
        self._tasks: set[int] = set()
        self._unfolded: dict[int, bytes] = {}
        self._handed: set[tuple[str, int]] = set()  # the letters that tasks have been given

    def answer(self, request: m.StorageRequest) -> m.StorageReply:
        try:
            return self._answer(request)
        except Exception as error:
            self.close()  # a broken connection is opened again for the next request
            attempt = request.directive.attempt if isinstance(request, m.Load) else 0
            own = isinstance(error, SquallError)
            text = (
                str(error) if own else f"Cannot store a checkpoint: {type(error).__name__}: {error}"
            )
            return m.StorageFailed(
                redact(text.strip()),
                getattr(request, "attempt", attempt),
                is_refusal=isinstance(error, StateRefusedError),
            )

    def _answer(self, request: m.StorageRequest) -> m.StorageReply:
        match request:
            case m.Recover():
                return self._recover(request)
            case m.Load():
                self._plan = Plan(self._setup.topology, request.components or self._plan.components)
                return self._load(request.directive, request.tasks)
            case m.Write():
                return self._write(request)
            case m.StoreCommit():
                return self._commit(request)
            case m.Fold():
                return self._fold()
            case m.Poll():
                return self._poll(request)

    def close(self) -> None:
        self._scopes, self._unfolded = {}, {}
        self._databases.close()

    @property
    def checkpoints(self) -> CheckpointTables:
        home = self._setup.home
        keeper = min(layout_of(self._plan.topology), default=HOME)
        self._setup.location.url(home.url, home.namespace, keeper)  # its error names a component
        return CheckpointTables(self._databases.for_writing(home, HOME), home.namespace)

    def _claim(self, component: str, name: str, index: int, tasks: int, attempt: int) -> Scope:
        address = self._setup.addresses.get(component, self._setup.home)
        share = TaskShare(address.namespace, name, index, tasks, (_ABOVE_ANY_SUBMIT, attempt))
        return Scope(self._databases.for_writing(address, name), share, self._clock)

    def _recover(self, request: m.Recover) -> m.Recovered:
        checkpoints, submitted = self.checkpoints, (self._setup.location.generation or (0, 0))[0]
        setup, rows = self._setup, self._rows_to_account_for(checkpoints.head(), submitted)
        with checkpoints.database.transaction(exclusive=True):
            checkpoints.lock()
            head = checkpoints.head() or Head(0, 0, (0, 0), Commit(state_id=token_hex(6)))
            if head.generation > (submitted, request.epoch):
                raise checkpoints.replaced()
            parts = list(checkpoints.parts(head.checkpoint))
            stored = Stored(head.commit, {id_ for id_, _, part in parts if part.snapshot}, rows)
            # Nothing of this record is stored until the attempt's first commit.
            commit, previous = next_commit(stored, setup.topology, setup.changes, setup.owner)
            commit = self._with_addresses(commit, previous)
            attempt = max(head.attempt, request.after_attempt) + 1
            checkpoints.begin_attempt(
                head._replace(attempt=attempt, generation=(submitted, request.epoch))
            )
            DeadLetters(checkpoints).roll_back(head.checkpoint)
        heirs = {old: new for new, old in previous.items()}
        self._renamed = {old: new for old, new in heirs.items() if old != new}
        for component, old in head.commit.layout.items():
            if old.role.has_keys:
                scope = self._claim(heirs.get(component, component), old.name, 0, 1, attempt)
                for _, _, part in filter(lambda each: each[0] == component, parts):
                    _fold(scope, part.changes)
        self._delete(head.commit.dropped)
        letters = DeadLetters(checkpoints).count()
        return m.Recovered(attempt, head.checkpoint, commit, previous, letters)

    def _with_addresses(self, commit: Commit, previous: dict[str, str]) -> Commit:
        """Record which rows are elsewhere, so that commands find them after the topology ends."""
        setup, layout = self._setup, commit.layout
        names = {id_: layout[id_].name if id_ in layout else id_ for id_ in setup.addresses}
        for id_ in previous if commit.copied_from else ():
            if layout[id_].role.has_keys and setup.addresses.get(id_, setup.home) != setup.home:
                raise StateRefusedError(
                    f"This state is a copy, which has the rows of [{id_}] together with the "
                    "checkpoints. Set topology.state.url and topology.state.namespace only for "
                    "the whole topology, and not for a component."
                )
        addresses = {names[id_]: each for id_, each in setup.addresses.items()}
        return replace(commit, elsewhere=rows_elsewhere(setup.location, setup.home, addresses))

    def _rows_to_account_for(self, head: Head | None, submitted: int) -> set[str]:
        """The stored names that the topology must take over or drop, if no commit lists them."""
        changes = self._setup.changes
        if head and head.commit.owner and not changes.drop:
            return set()  # looking for rows may open many files
        leases = self._databases.names_with_rows(self._setup.home)
        # A topology that ran before an upgrade must not stop for rows that it left behind then.
        has_run = submitted in [*leases.values(), head and head.generation[0]]
        return leases.keys() & {*changes.rename, *changes.drop} if has_run else set(leases)

    def _delete(self, names: list[str]) -> None:
        home = self._setup.home
        for name in names:
            delete_scope(self._databases.for_writing(home, name), home.namespace, name)

    def _load(self, directive: m.Directive, tasks: list[int]) -> m.Loaded:
        plan, checkpoints = self._plan, self.checkpoints
        with checkpoints.database.transaction():
            checkpoints.fence(directive.attempt, directive.committed + 1)
            parts = list(checkpoints.parts(directive.committed))
        self._tasks, self._unfolded, self._handed = set(tasks), {}, set()
        self._scopes = {
            task: self._claim(
                *(component, directive.names[component]),
                *(plan.index_of(task), len(plan.tasks[component]), directive.attempt),
            )
            for task in tasks
            if plan.roles[component := plan.components[task]].has_keys
        }
        heirs = {old: new for new, old in directive.previous.items()}
        inputs, letters = self._route_inputs(parts, heirs)
        restored = {
            task: m.Restored(
                self._snapshots(task, parts, directive.previous),
                inputs[task],
                letters if task == min(plan.components) else [],
            )
            for task in tasks
        }
        return m.Loaded(directive.attempt, restored)

    def _snapshots(
        self, task: int, parts: list[tuple[str, int, Part]], previous: dict[str, str]
    ) -> dict[int, bytes] | None:
        plan = self._plan
        if (component := plan.components[task]) not in previous:
            return None
        is_source, tasks = plan.roles[component] is Role.SOURCE, plan.tasks[component]
        return {
            index: part.snapshot
            for owner, index, part in parts
            if owner == previous[component] and part.snapshot
            if is_source or tasks[index % len(tasks)] == task
        }

    def _route_inputs(
        self, parts: list[tuple[str, int, Part]], heirs: dict[str, str]
    ) -> tuple[dict[int, list[StoredInputs]], list[DeadLetter]]:
        """The unacked inputs for each task, and as dead letters those that no bolt takes now."""
        routed: dict[int, list[StoredInputs]] = defaultdict(list)
        letters = []
        for owner, index, part in parts:
            for each in part.inputs:
                component, source = heirs.get(owner, owner), heirs.get(each.source, each.source)
                if given := subscription_of(self._plan, component, source, each.stream):
                    shares = defaultdict(list)
                    tasks = tasks_for(self._plan, component, index, given, each.payloads)
                    for task, payload in zip(tasks, each.payloads, strict=True):
                        shares[task].append(payload)
                    for task, payloads in shares.items():
                        routed[task].append(StoredInputs(source, each.stream, payloads))
                    continue
                reason = f"It was not yet acked when [{owner}] stopped taking this stream."
                letters += [
                    DeadLetter(
                        component=owner,
                        source=source,
                        stream=each.stream,
                        payload=line,
                        reason=reason,
                    )
                    for line in each.payloads
                ]
        return routed, letters

    def _write(self, request: m.Write) -> m.Written:
        plan, checkpoints = self._plan, self.checkpoints
        if self._unfolded or self._scopes.keys() != {
            task for task in request.parts if plan.roles[plan.components[task]].has_keys
        }:
            raise SquallError("The last checkpoint's changes have not been folded")
        parts = [(plan.components[t], plan.index_of(t), part) for t, part in request.parts.items()]
        with checkpoints.database.transaction():
            checkpoints.add_parts(request.checkpoint, parts)
            checkpoints.fence(request.attempt, request.checkpoint)  # last, as it locks the row
            letters = DeadLetters(checkpoints)
            if request.letters:
                letters.add(request.checkpoint, request.letters, time.time())
            letters.set("replayed_in", request.checkpoint, request.replayed)
            letters.set("forwarded", 1, request.forwarded)
        self._unfolded = {
            task: part.changes for task, part in request.parts.items() if part.changes
        }
        return m.Written(request.attempt, request.checkpoint)

    def _commit(self, request: m.StoreCommit) -> m.CommitStored:
        checkpoints = self.checkpoints
        letters = DeadLetters(checkpoints)
        with checkpoints.database.transaction():
            commit = replace(request.commit, copied_from="")
            checkpoints.commit(request.attempt, request.checkpoint, commit)
            letters.on_commit(request.checkpoint, request.origins)
            letters.rename(self._renamed, request.checkpoint)
        self._renamed = {}
        self._delete(request.commit.dropped)
        count = letters.count() if request.origins else None
        waiting = sum(letters.count(*each) for _, each in self._unforwarded(request.forwarders))
        return m.CommitStored(request.attempt, request.checkpoint, count, waiting)

    def _fold(self) -> m.Done:
        while self._unfolded:
            task, changes = self._unfolded.popitem()
            _fold(self._scopes[task], changes)
        return m.Done()

    def _poll(self, request: m.Poll) -> m.Polled:
        plan, letters = self._plan, DeadLetters(self.checkpoints)
        replays: dict[int, list[DeadLetter]] = defaultdict(list)
        for each in letters.read("replay = 1 AND replayed_in = 0"):
            task = task_for_replay(plan, each)
            if task is not None and task in self._tasks and self._is_new("replay", each):
                replays[task].append(each)
        to_forward = {}
        for task, unforwarded in self._unforwarded(request.forwarders):
            new = (each for each in letters.read(*unforwarded) if self._is_new("forward", each))
            if found := list(islice(new, _LETTERS_IN_A_POLL)):
                to_forward[task] = found
        return m.Polled(request.attempt, replays, to_forward, letters.count())

    def _unforwarded(self, forwarders: list[int]) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Each spout's first task, with an SQL condition and its arguments for its letters."""
        plan = self._plan
        for task in forwarders:
            if plan.index_of(task) == 0:
                spout = plan.components[task]
                # A letter that a sink adds after a commit, or that a window adds, names no spout.
                only_its = [e for e in plan.tasks if plan.upstream(e) & plan.sources == {spout}]
                marks = ", ".join("?" * (len(only_its) + 1))
                where = f"forwarded = 0 AND (spout = ? OR (spout = '' AND component IN ({marks})))"
                yield task, (where, *map(tables.text, [spout, spout, *only_its]))

    def _is_new(self, purpose: str, letter: DeadLetter) -> bool:
        is_new = (purpose, letter.id) not in self._handed
        self._handed.add((purpose, letter.id))
        return is_new


def _fold(scope: Scope, changes: bytes) -> None:
    if changes:
        scope.commit(msgspec.msgpack.decode(changes, type=Changes))
