"""A topology's tasks in one process, on the routing and acking code that workers run."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Mapping
from secrets import token_hex
from typing import Any

from squall.checkpoints.plan import Declaration, with_declarations
from squall.cluster.host.state_location import StateLocation, storage_setup
from squall.cluster.settings.conf import checkpoint_plan, parse_json_conf, with_defaults
from squall.cluster.settings.keys import TopologySettings, parse
from squall.cluster.store.records import Endpoint
from squall.multilang.shell.handshake import handshake
from squall.multilang.task import Task
from squall.nimbus.submission import program_of
from squall.sdk.topology import Topology, model_of
from squall.stream import python_values
from squall.stream.counters import new_counters
from squall.stream.errors import SquallError
from squall.stream.exchange import Exchange
from squall.stream.layout import components_by_task
from squall.stream.router import Router
from squall.stream.tap import Tap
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


class LocalWorker:
    """Starts the tasks, moves their tuples until all is at rest, and keeps the clock."""

    def __init__(
        self,
        topology: type[Topology],
        conf: Mapping[str, Any] | None,
        replace: Mapping[str, type] | None,
        raise_errors: bool,
    ) -> None:
        self.now = 0.0
        self._raises = raise_errors
        self._known: dict[str, Any] = {}  # classes and functions need not be importable here
        model = model_of(topology, namer=lambda thing, _: self._name(thing))
        self._topology = with_replacements(
            model, {k: self._name(v) for k, v in (replace or {}).items()}
        )
        self._conf = {"topology.name": topology.__name__, **topology.config, **(conf or {})}
        self._conf.setdefault("storm.id", f"{self._conf['topology.name']}-{token_hex(4)}")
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
        self._input_verdicts: dict[str, Verdicts] = defaultdict(Verdicts)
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
        owner = str(conf["storm.id"])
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
            input_verdicts=self._input_verdicts[component.id],
            state_location=self._state_location,
            raises_errors=self._raises,
        )
        if run.stopped:  # in `initialize`, which a restart would not mend
            raise run.stopped.__cause__ or run.stopped
        if self._checkpoints and self._checkpoints.has_input_ended:
            run.end_input()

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

    def _advance(self, seconds: float) -> None:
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

    def input_verdicts(self, bolt: str) -> Verdicts | None:
        """The lines of JSON that the bolt has acked and failed. None without checkpoints."""
        return self._input_verdicts[bolt] if self._checkpoints else None

    def _close(self) -> None:
        while self._runs:
            run = self._runs.popitem()[1]
            run.do(run.child.operator.close)
            run.close()
        if self._checkpoints:
            self._checkpoints.close()
        self._remove_state()
