"""The supervisor daemon, which keeps this host's workers matching what Nimbus has assigned.

At start-up it adopts the workers that an earlier supervisor left running. It changes nothing until
a leader has answered, so losing Nimbus stops no worker. After that, each change goes through
`plan`, and each occupied slot has one `SlotRunner`. A clean stop also stops the workers. If the
connection to the cluster fails fatally, they are left running.
"""

import asyncio
import json
import logging
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import squall
from squall.cluster.host.background import running, wait_for_event
from squall.cluster.host.capacity import capacity
from squall.cluster.host.files import claim, private_dir, worker_log_dir
from squall.cluster.host.java.storm_jars import inventory
from squall.cluster.net.access import access_for, resolved
from squall.cluster.net.tls import client_tls
from squall.cluster.protocol.logs import read_reply
from squall.cluster.protocol.messages import (
    Desired,
    JavaReply,
    JavaRequest,
    LogRequest,
    SupervisorHello,
    WorkerSpec,
)
from squall.cluster.protocol.uplink import FromNimbus, Uplink
from squall.cluster.settings.conf import layered
from squall.cluster.settings.keys import ClusterSettings, Conf, parse
from squall.cluster.store.base import Store
from squall.cluster.store.factory import open_store
from squall.cluster.store.records import Deployment, Slot
from squall.stream.errors import SquallError
from squall.supervisor.builds import Builds
from squall.supervisor.code import CodeCache, java_runtime
from squall.supervisor.logs import remove_old_logs
from squall.supervisor.plan import Launch, Update, plan
from squall.supervisor.process import WorkerProcess, workers_dir
from squall.supervisor.slot import SlotContext, SlotRunner
from squall.supervisor.zookeeper import TridentZooKeeper, needs_zookeeper

log = logging.getLogger(__name__)

_LOG_SWEEP_SECS = 3600.0
_LEADER_CHECK_SECS = 0.5
_LOG_REQUESTS = 100  # the most that may be queued


class Supervisor:
    """Receives assignments from Nimbus, and starts, updates and stops the slots to match."""

    def __init__(
        self, conf: Conf, store: Store, store_changed: asyncio.Event, folder: Path, tethered: bool
    ) -> None:
        self._json_conf = json.dumps(conf)
        self._settings = settings = parse(ClusterSettings, conf)
        ports = tuple(dict.fromkeys(settings.slots)) if settings.supervisor_enabled else ()
        host = access_for(settings).host
        self._hello = SupervisorHello(
            _identity(folder),
            host,
            ports,
            time.time(),
            builds_updates=True,
            version=squall.__version__,
            capacity=capacity(settings),
        )
        self.uplink = Uplink(
            store, store_changed, self._hello, self._on_message, client_tls(settings)
        )
        code = CodeCache(folder, self.uplink, settings)
        self._context = SlotContext(
            private_dir(workers_dir(settings)), code, self.uplink.report, tethered
        )
        self._builds = Builds(code, self._json_conf, self.uplink.reply)
        self._desired: dict[int, WorkerSpec] = {}
        self._runners: dict[int, SlotRunner] = {}
        self._changed = asyncio.Event()
        self._reconciled = asyncio.Event()
        self._is_stopping = False
        # Serve the newest request first, so that a burst of searches does not delay a later one.
        self._log_requests: asyncio.LifoQueue[LogRequest] = asyncio.LifoQueue(_LOG_REQUESTS)
        self._java_requests: asyncio.Queue[JavaRequest] = asyncio.Queue()
        self.zookeeper = TridentZooKeeper(folder / "zookeeper", settings.log_path / "zookeeper.log")

    def _on_message(self, message: FromNimbus) -> None:
        if isinstance(message, Desired):
            self._desired = {
                slot.port: self._spec(slot, deployment, message)
                for deployment in message.deployments
                for slot in deployment.slots
                if (slot.supervisor, slot.host) == (self._hello.id, self._hello.host)
            }
            self._changed.set()
        elif isinstance(message, LogRequest):
            with suppress(asyncio.QueueFull):  # Nimbus will say that this host did not answer
                self._log_requests.put_nowait(message)
        elif isinstance(message, JavaRequest):
            self._java_requests.put_nowait(message)
        elif runner := self._runners.get(message.port):
            action = message.action
            runner.restart() if action == "restart" else runner.dump(action == "dump_heap")

    def _spec(self, slot: Slot, deployment: Deployment, message: Desired) -> WorkerSpec:
        conf = self._json_conf
        if needs_zookeeper(deployment, conf):
            conf = json.dumps(layered(conf) | self.zookeeper.conf)
        return WorkerSpec(
            deployment=deployment,
            slot=slot,
            cluster_conf=conf,
            resources_dir=str(self._context.code.resources(deployment)),
            log_dir=str(worker_log_dir(self._settings.log_path, deployment.id, slot.port)),
            drpc_servers=message.drpc_servers,
            taps=message.taps.get(deployment.id, frozenset()),
        )

    async def run_uplink(self) -> None:
        """Stay connected to Nimbus. A fatal error, like a wrong password, spares the workers."""
        try:
            await self.uplink.run()
        except Exception:
            self._context.leave_workers_running = True
            raise

    async def run(self) -> None:
        """Manage the slots. When cancelled, stop the workers before returning."""
        async with asyncio.TaskGroup() as self._group:
            folders = self._context.workers_dir.iterdir()
            for process, spec in filter(
                None, await asyncio.gather(*map(WorkerProcess.adopt, folders))
            ):
                log.info("Adopted worker %s of %s", spec.slot, spec.deployment.id)
                self._start_runner(SlotRunner(self._context, spec, process))
            await self.uplink.leader()  # leave the adopted workers alone until a leader answers
            self._group.create_task(self._sweep_logs())
            while True:
                await self._changed.wait()
                self._changed.clear()
                self._reconcile()

    async def leave(self) -> None:
        """Have Nimbus drain this supervisor's topologies and move them, before a stop.

        This returns once the workers have exited, or as soon as there is no leader to ask.
        """
        self._is_stopping = True
        self._changed.set()
        while self.uplink.is_connected and (self._desired or self._runners):
            await wait_for_event(self._reconciled, _LEADER_CHECK_SECS)

    def _reconcile(self) -> None:
        actual = {
            port: None if each.stopping else each.spec for port, each in self._runners.items()
        }
        for action in plan(self._desired, actual):
            if isinstance(action, Launch):
                self._start_runner(SlotRunner(self._context, action.spec))
            elif isinstance(action, Update):
                self._runners[action.spec.slot.port].update(action.spec)
            else:
                self._runners[action.spec.slot.port].stop()
        self._builds.follow([spec.deployment for spec in self._desired.values()], self._group)
        deployments = self._deployments()
        self._context.code.keep_only(deployments)
        self.zookeeper.serve([e for e in deployments if needs_zookeeper(e, self._json_conf)])
        self.uplink.set_status(len(self._runners), self._is_stopping)
        self._reconciled.set()

    def _deployments(self) -> list[Deployment]:
        specs = [*self._desired.values(), *(runner.spec for runner in self._runners.values())]
        return [spec.deployment for spec in specs]

    def _start_runner(self, runner: SlotRunner) -> None:
        async def run() -> None:
            await runner.run()
            del self._runners[runner.spec.slot.port]
            self._changed.set()

        self._runners[runner.spec.slot.port] = runner
        self._group.create_task(run())

    async def serve_logs(self) -> None:
        """Answer one request at a time, so that searches cannot overload the host."""
        own = self._settings.log_path, self._hello.host, self._hello.ports
        while True:
            request = await self._log_requests.get()
            try:
                self.uplink.reply(await asyncio.to_thread(read_reply, request, *own))
            except Exception as error:  # no error in reading logs may stop the workers
                log.warning("Cannot read the logs: %s", error)

    async def serve_java_requests(self) -> None:
        while True:
            request, problem = await self._java_requests.get(), None
            try:
                await asyncio.to_thread(java_runtime, request.storm_version)
                if request.is_trident:
                    (await asyncio.to_thread(inventory)).check_trident(request.storm_version)
            except (OSError, SquallError) as error:
                problem = str(error)
            self.uplink.reply(JavaReply(request.number, problem))

    async def _sweep_logs(self) -> None:
        age = 60 * self._settings.log_age_mins
        while True:
            in_use = [each.id for each in self._deployments()]
            await asyncio.to_thread(
                remove_old_logs, self._settings.log_path, in_use, time.time() - age
            )
            await asyncio.sleep(min(age, _LOG_SWEEP_SECS))


def _identity(folder: Path) -> str:
    """The supervisor's id. It is kept on disk, so that assignments still apply after a restart."""
    path = folder / "id"
    if not path.exists() or not path.read_text():
        path.write_text(str(uuid.uuid4()))
    return path.read_text()


@asynccontextmanager
async def open_supervisor(conf: Conf, tethered: bool = False) -> AsyncIterator[Supervisor]:
    """Run a supervisor during the block. `tethered` workers end with it, even if it is killed."""
    conf = resolved(conf)
    settings = parse(ClusterSettings, conf)
    folder = settings.local_path / "supervisor"
    with claim(folder, "supervisor"):
        private_dir(settings.log_path)
        async with open_store(settings) as (store, store_changed):
            supervisor = Supervisor(conf, store, store_changed, folder, tethered)
            async with running(
                supervisor.run_uplink(),
                supervisor.run(),
                supervisor.serve_logs(),
                supervisor.serve_java_requests(),
                supervisor.zookeeper.run(),
            ):
                yield supervisor
