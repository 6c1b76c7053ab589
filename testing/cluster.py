"""A whole topology in one process, on the routing and acking code that workers run."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from secrets import token_hex
from typing import Any, Self

from squall.checkpoints.plan import Declaration, with_declarations
from squall.cluster.host.state_location import StateLocation, storage_setup
from squall.cluster.protocol.messages import DrpcNews, DrpcRequests
from squall.cluster.settings.conf import checkpoint_plan, parse_json_conf, with_defaults
from squall.cluster.settings.keys import TopologySettings, parse
from squall.cluster.store.records import Endpoint
from squall.drpc.errors import DRPCError, ErrorType
from squall.multilang.shell.handshake import handshake
from squall.multilang.task import Task
from squall.nimbus.submission import program_of
from squall.runtime.python.batched.spout import SpoutTask
from squall.sdk.spout import SpoutOperator
from squall.sdk.topology import Topology, model_of
from squall.stream import python_values
from squall.stream.counters import new_counters
from squall.stream.errors import SquallError
from squall.stream.exchange import Exchange
from squall.stream.layout import components_by_task
from squall.stream.router import Router
from squall.stream.tap import Tap
from squall.stream.topology import DEFAULT_STREAM
from squall.testing.journal import Journal
from squall.testing.local_checkpoints import LocalCheckpoints
from squall.testing.local_task import LocalTask, Verdicts
from squall.testing.replacements import with_replacements
from squall.worker.stock.base import Stock
from squall.worker.stock.catalog import CATALOG
from squall.worker.stock.drpc_servers import Server, Servers

_STATE_URL = "topology.state.url"
_MAX_TURNS = 100_000  # in which the tuples of one step must come to rest


class _Recorder(Tap):
    """Keeps every emit, whole."""

    def __init__(self, emits: dict[str, list[tuple[Any, ...]]]) -> None:
        super().__init__((), 0)
        self._emits = emits

    def wants(self, stream: str) -> bool:
        return True

    def keep(self, stream: str, payload: bytes) -> None:
        self._emits.setdefault(stream, []).append(tuple(python_values.decode(payload)))


class LocalCluster:
    """Runs a topology. Nothing happens but in its methods, which return when all is at rest."""

    def __init__(
        self,
        topology: type[Topology],
        conf: Mapping[str, Any] | None = None,
        *,
        replace: Mapping[str, type] | None = None,
        raise_errors: bool = True,
    ) -> None:
        """`replace` gives a class to run in place of a component, such as a shell one.

        If `raise_errors`, an exception that would restart a task is raised in the test. So is
        the refusal of a value that a tuple or state cannot hold.
        """
        self.now = 0.0
        self._ids = count()
        self._raises = raise_errors
        self._known: dict[str, Any] = {}  # classes and functions need not be importable here
        model = model_of(topology, namer=lambda thing, _: self._name(thing))
        self._topology = with_replacements(
            model, {k: self._name(v) for k, v in (replace or {}).items()}
        )
        self._conf = {"topology.name": topology.__name__, **topology.config, **(conf or {})}
        self._state_url = (conf or {}).get(_STATE_URL)
        self._state_location = StateLocation(
            tempfile.mkdtemp(prefix="squall-state-"), one_host=True
        )
        self._remove_state = weakref.finalize(self, shutil.rmtree, str(self._state_location.folder))
        self._topology = with_declarations(self._topology, self._declarations())
        executors = program_of(self._topology, self._conf, code="").executors
        self._components = components_by_task(executors)
        self._journals: dict[str, Journal] = defaultdict(Journal)
        self._emits: dict[str, dict[str, list[tuple[Any, ...]]]] = defaultdict(dict)
        self._verdicts: dict[str, Verdicts] = defaultdict(Verdicts)
        self._exchange = Exchange(
            self._topology,
            self._components,
            lambda task, text: self._tasks[task].journal.warn(text),
        )
        self._exchange.assign(dict.fromkeys(self._components, 0), 0, self.now)
        self._checkpoints = self._new_checkpoints()
        self._servers, self._server = Servers(), Server(Endpoint("localhost", 0))
        self._servers.connected[self._server.endpoint] = self._server
        self._tasks = {task: self._new_task(task) for task in self._components}
        self._runs: dict[int, LocalTask] = {}
        self._stock: list[Stock] = []
        for task in self._tasks.values():
            self._start(task)
        self._settle()

    def _name(self, thing: Any) -> str:
        self._known[f"{id(thing)}"] = thing
        return f"{id(thing)}"

    def _declarations(self) -> dict[str, Declaration]:
        classes = [each for each in self._topology.components if not each.stock]
        return {e.id: self._known[e.argv[1]].declaration(self._conf_for(e.id)) for e in classes}

    def _new_checkpoints(self) -> LocalCheckpoints | None:
        conf = {"topology.checkpoint.interval.secs": 0} | self._conf | {_STATE_URL: self._state_url}
        plan = checkpoint_plan(self._topology, self._components, parse(TopologySettings, conf))
        if plan is None:
            return None
        confs = {each.id: self._conf_for(each.id) for each in self._topology.components}
        owner = token_hex(4)
        setup = storage_setup(
            plan, conf, confs, self._state_location, str(conf["topology.name"]), owner
        )
        return LocalCheckpoints(plan, self._exchange, setup, lambda: self.now)

    def _conf_of(self, task: int) -> dict[str, Any]:
        return self._conf_for(self._components[task])

    def _conf_for(self, component: str) -> dict[str, Any]:
        own = parse_json_conf(self._topology.component(component).json_conf)
        # A test must not take over the state of the topology that is live.
        return with_defaults(self._conf | own | {_STATE_URL: self._state_url})

    def _new_task(self, task_id: int) -> Task:
        component = self._topology.component(self._components[task_id])
        settings = parse(TopologySettings, self._conf_of(task_id))
        journal, counters = self._journals[component.id], new_counters()
        router = Router(task_id, component, settings.max_tuple_bytes, counters, journal.warn)
        router.connect(self._topology, self._components, self._components)
        agent = self._checkpoints and self._checkpoints.agent
        own = agent.add_task(task_id, journal, settings.max_pending) if agent else None
        task = Task(
            task_id,
            self._components,
            settings,
            self._exchange,
            router,
            counters,
            journal,
            checkpoints=own,
        )
        task.active = True
        task.set_tap(_Recorder(self._emits[component.id]))
        return task

    def _start(self, task: Task) -> None:
        component = self._topology.component(self._components[task.id])
        if component.stock:
            self._stock.append(CATALOG[component.stock](task, component, self._servers))
            return
        opening = handshake(self._topology, self._components, task.id, self._conf_of(task.id), "")
        run = self._runs[task.id] = LocalTask(
            *(task, self._topology, opening, self._known.__getitem__),
            clock=lambda: self.now,
            verdicts=self._verdicts[component.id],
            state_location=self._state_location,
            raises_errors=self._raises,
        )
        if run.stopped:  # in `initialize`, which a restart would not mend
            raise run.stopped.__cause__ or run.stopped

    def _settle(self) -> None:
        for _ in range(_MAX_TURNS):
            self._exchange.settle()
            delivered = self._exchange.delivered
            for stock in self._stock:
                stock.pump(self.now)
            moved = [self._turn(task) for task in list(self._runs)]
            moved.append(bool(self._checkpoints and self._checkpoints.turn()))
            if not (any(moved) or self._exchange.updates or self._exchange.delivered != delivered):
                return
        raise SquallError("The tuples do not come to rest: is there a cycle or an endless replay?")

    def _turn(self, task: int) -> bool:
        run = self._runs[task]
        if (own := self._tasks[task].checkpoints) and own.restart_reason:
            self._restart(task)
            return True
        moved = run.turn()
        if run.stopped:
            self._restart(task)
            if self._raises:
                raise run.stopped.__cause__ or run.stopped
        refusals, run.refusals = run.refusals, []
        if refusals and self._raises:
            raise refusals[0]
        return moved or bool(run.stopped)

    def _restart(self, task: int) -> None:
        self._runs[task].close()
        self._tasks[task].has_crashed = True
        self._start(self._tasks[task])

    def restart(self, component: str) -> None:
        """End its tasks as a crash would, and start them again."""
        self._check(component)
        for task in [task for task in self._runs if self._components[task] == component]:
            self._restart(task)
        self._settle()

    def _runs_of(self, component: str) -> list[LocalTask]:
        self._check(component)
        return [run for task, run in self._runs.items() if self._components[task] == component]

    def _check(self, component: str) -> None:
        known = [each.id for each in self._topology.components]
        if component not in known:
            raise KeyError(f"There is no component [{component}]. There are: {', '.join(known)}")

    def _spouts(self, spout: str) -> list[tuple[LocalTask, SpoutTask]]:
        found = [(r, r.child) for r in self._runs_of(spout) if isinstance(r.child, SpoutTask)]
        if not found:
            raise KeyError(f"[{spout}] is not a Python spout")
        return found

    def next_tuple(self, spout: str, times: int = 1) -> None:
        """Call `next_tuple` on each of the spout's tasks, that many times."""
        for _ in range(times):
            for run, child in self._spouts(spout):
                run.do(partial(child.ask, 1))
            self._settle()

    def feed(
        self,
        spout: str,
        *rows: Sequence[Any],
        tup_ids: Sequence[Any] | None = None,
        stream: str | None = None,
    ) -> None:
        """Emit each list of values as if the spout had. Their ids count from 0 unless given."""
        run, child = self._spouts(spout)[0]
        ids = [next(self._ids) for _ in rows] if tup_ids is None else tup_ids
        emits = [
            partial(run.instance.emit, row, tup_id=tup_id, stream=stream)
            for row, tup_id in zip(rows, ids, strict=True)
        ]
        assert isinstance(child.operator, SpoutOperator)
        run.do(partial(child.operator.hooks.call, lambda: [emit() for emit in emits]))
        run.do(partial(child.ask, 0))
        self._settle()

    def call(self, function: str, args: str) -> str:
        """Make a DRPC request, and return its result. Raises `DRPCError` if there is none."""
        server = self._server
        spouts = [
            each.task.id
            for each in self._stock
            if each.component.role == "spout" and each.component.argv == (function,)
        ]
        if not spouts:
            raise KeyError(f"No spout serves the DRPC function {function}")
        server.news, request = DrpcNews(), str(sum(server.received.values()))
        self._servers.receive(server, DrpcRequests([(spouts[0], request, args)]), self.now)
        self._settle()
        if result := [each for each in server.news.results if each[0] == request]:
            return result[0][1].decode()
        reason = dict(server.news.failures).get(request, "it gave no result")
        raise DRPCError(ErrorType.FAILED_REQUEST, f"The request has failed: {reason}")

    def advance(self, seconds: float) -> None:
        """Move the clock. Ticks, timers and timeouts come in their order."""
        end = round(self.now + seconds, 9)  # ten tenths make a second
        self._settle()
        while self.now < end:
            pulse_at = self.now // 1 + 1
            due = [run.wake_at for run in self._runs.values()]
            due += [self._checkpoints.agent.wake_at] if self._checkpoints else []
            due = [each for each in due if each > self.now]
            self.now = min([end, pulse_at, *due])
            if self.now == pulse_at:
                for run in self._runs.values():
                    run.pulse()
                for stock in self._stock:
                    stock.pulse(self.now)
                if self._checkpoints:
                    self._checkpoints.agent.pulse(self.now)
            self._settle()

    def instances(self, component: str) -> list[Any]:
        """The component's objects, one for each task."""
        return [run.instance for run in self._runs_of(component)]

    def emitted(self, component: str, stream: str = DEFAULT_STREAM) -> list[tuple[Any, ...]]:
        """The values of all its emits so far, as a Python bolt receives them."""
        self._check(component)
        return list(self._emits[component].get(stream, []))

    def acked(self, spout: str) -> list[Any]:
        """The ids that the spout's `ack` has had."""
        self._check(spout)
        return list(self._verdicts[spout].acked)

    def failed(self, spout: str) -> list[Any]:
        """The ids that its `fail` has had."""
        self._check(spout)
        return list(self._verdicts[spout].failed)

    def dead_letters(self, component: str) -> list[tuple[Any, ...]]:
        """The values of the tuples that it has set aside."""
        self._check(component)
        letters = self._checkpoints.dead_letters() if self._checkpoints else []
        return [tuple(python_values.decode(e.payload)) for e in letters if e.component == component]

    def logs(self, component: str) -> list[str]:
        """What it has given to `self.log`."""
        self._check(component)
        return list(self._journals[component].lines)

    def errors(self, component: str) -> list[str]:
        """What it has reported, exceptions included."""
        self._check(component)
        return list(self._journals[component].errors)

    def close(self) -> None:
        """Call the components' `close` hooks, and remove state. A `with` block does this."""
        while self._runs:
            run = self._runs.popitem()[1]
            run.do(run.child.operator.close)
            run.close()
        if self._checkpoints:
            self._checkpoints.close()
        self._remove_state()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
