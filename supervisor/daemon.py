"""Puts the supervisor together, and carries out its plan whenever something changes."""

import asyncio
import json
import logging
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from squall.cluster.background import running
from squall.cluster.files import claim, private_dir, worker_log_dir
from squall.cluster.messages import Desired, SupervisorHello, WorkerSpec
from squall.cluster.settings import LOOPBACK, ClusterSettings, Conf, parse, with_paths
from squall.cluster.state import Deployment, Slot
from squall.cluster.store import Store, open_store
from squall.supervisor.code import CodeCache
from squall.supervisor.plan import Launch, Update, plan
from squall.supervisor.process import WorkerProcess
from squall.supervisor.slot import Host, SlotKeeper
from squall.supervisor.uplink import Uplink

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, conf: Conf, store: Store, folder: Path, tethered: bool) -> None:
        self._conf = conf
        self._settings = parse(ClusterSettings, conf)
        ports = tuple(dict.fromkeys(self._settings.slots))
        self._hello = SupervisorHello(_identity(folder), LOOPBACK, ports, time.time())
        self.uplink = Uplink(store, self._hello, self._on_desired)
        code = CodeCache(folder, self.uplink)
        self._host = Host(private_dir(folder / "workers"), code, self.uplink.report, tethered)
        self._desired: dict[int, Deployment] | None = None  # until Nimbus has spoken
        self._keepers: dict[int, SlotKeeper] = {}
        self._changed = asyncio.Event()

    def _on_desired(self, desired: Desired) -> None:
        self._desired = {
            worker.slot.port: deployment
            for deployment in desired.deployments
            for worker in deployment.assignment.workers
            if worker.slot == self._slot(worker.slot.port)
        }
        self._changed.set()

    def _slot(self, port: int) -> Slot:
        return Slot(self._hello.id, self._hello.host, port)

    async def run(self) -> None:
        """When cancelled, stops the workers first."""
        async with asyncio.TaskGroup() as self._group:
            for folder in self._host.workers_dir.iterdir():
                if found := await WorkerProcess.adopt(folder):
                    process, spec = found
                    log.info("Adopted worker %s of %s", spec.slot, spec.deployment.id)
                    self._keep(SlotKeeper(self._host, spec, process))
            while True:
                await self._changed.wait()
                self._changed.clear()
                if self._desired is not None:
                    self._reconcile(self._desired)

    def _reconcile(self, desired: dict[int, Deployment]) -> None:
        actual = {
            port: None if keeper.stopping else keeper.spec.deployment
            for port, keeper in self._keepers.items()
        }
        for action in plan(desired, actual):
            if isinstance(action, Launch):
                self._keep(SlotKeeper(self._host, self._spec(*action)))
            elif isinstance(action, Update):
                self._keepers[action.port].update(self._spec(*action))
            else:
                self._keepers[action.port].stop()
        self._host.code.keep_only(keeper.spec.deployment for keeper in self._keepers.values())

    def _spec(self, port: int, deployment: Deployment) -> WorkerSpec:
        return WorkerSpec(
            deployment=deployment,
            slot=self._slot(port),
            cluster_conf=json.dumps(self._conf),
            resources_dir=str(self._host.code.resources(deployment)),
            log_dir=str(worker_log_dir(self._settings.log_path, deployment.id, port)),
        )

    def _keep(self, keeper: SlotKeeper) -> None:
        async def keep() -> None:
            await keeper.run()
            del self._keepers[keeper.spec.slot.port]
            self._changed.set()

        self._keepers[keeper.spec.slot.port] = keeper
        self._group.create_task(keep())


def _identity(folder: Path) -> str:
    """The same after a restart, so that assignments still apply."""
    path = folder / "id"
    if not path.exists() or not path.read_text():
        path.write_text(str(uuid.uuid4()))
    return path.read_text()


@asynccontextmanager
async def open_supervisor(conf: Conf, tethered: bool = False) -> AsyncIterator[Supervisor]:
    """It runs for as long as the block does. `tethered` workers end even if it is killed."""
    settings = parse(ClusterSettings, conf)
    store = open_store(settings)
    folder = settings.local_path / "supervisor"
    with claim(folder, "supervisor"):
        private_dir(settings.log_path)
        supervisor = Supervisor(with_paths(conf), store, folder, tethered)
        async with running(supervisor.uplink.run(), supervisor.run()):
            yield supervisor
