"""Puts the supervisor together, and carries out its plan whenever something changes."""

import asyncio
import json
import logging
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from squall.cluster.host.background import running
from squall.cluster.host.files import claim, private_dir, worker_log_dir
from squall.cluster.net.access import access_for, resolved
from squall.cluster.net.tls import client_tls
from squall.cluster.protocol.logs import read_reply
from squall.cluster.protocol.messages import Desired, LogRequest, SupervisorHello, WorkerSpec
from squall.cluster.protocol.uplink import FromNimbus, Uplink
from squall.cluster.settings.keys import ClusterSettings, Conf, parse
from squall.cluster.store.base import Store
from squall.cluster.store.factory import open_store
from squall.cluster.store.records import Deployment, Slot
from squall.supervisor.code import CodeCache
from squall.supervisor.logs import remove_old_logs
from squall.supervisor.plan import Launch, Update, plan
from squall.supervisor.process import WorkerProcess, workers_dir
from squall.supervisor.slot import Host, SlotKeeper

log = logging.getLogger(__name__)

_LOG_SWEEP_SECS = 3600.0
_LOG_REQUESTS = 100  # that may wait


class Supervisor:
    def __init__(
        self, conf: Conf, store: Store, store_changed: asyncio.Event, folder: Path, tethered: bool
    ) -> None:
        self._json_conf = json.dumps(conf)
        self._settings = settings = parse(ClusterSettings, conf)
        ports = tuple(dict.fromkeys(settings.slots)) if settings.supervisor_enabled else ()
        host = access_for(settings).host
        self._hello = SupervisorHello(_identity(folder), host, ports, time.time())
        self.uplink = Uplink(
            store, store_changed, self._hello, self._on_message, client_tls(settings)
        )
        code = CodeCache(folder, self.uplink, settings)
        self._host = Host(private_dir(workers_dir(settings)), code, self.uplink.report, tethered)
        self._desired: dict[int, WorkerSpec] = {}
        self._keepers: dict[int, SlotKeeper] = {}
        self._changed = asyncio.Event()
        # The newest first, so that a rush of searches delays no one who comes after it.
        self._log_requests: asyncio.LifoQueue[LogRequest] = asyncio.LifoQueue(_LOG_REQUESTS)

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
        elif keeper := self._keepers.get(message.port):
            keeper.dump() if message.action == "dump" else keeper.restart()

    def _spec(self, slot: Slot, deployment: Deployment, message: Desired) -> WorkerSpec:
        return WorkerSpec(
            deployment=deployment,
            slot=slot,
            cluster_conf=self._json_conf,
            resources_dir=str(self._host.code.resources(deployment)),
            log_dir=str(worker_log_dir(self._settings.log_path, deployment.id, slot.port)),
            drpc_servers=message.drpc_servers,
            taps=message.taps.get(deployment.id, frozenset()),
        )

    async def stay_in_touch(self) -> None:
        """A supervisor that fails, say on a wrong password, must not take its workers with it."""
        try:
            await self.uplink.run()
        except Exception:
            self._host.abandoned = True
            raise

    async def run(self) -> None:
        """When cancelled, stops the workers first."""
        async with asyncio.TaskGroup() as self._group:
            folders = self._host.workers_dir.iterdir()
            for process, spec in filter(
                None, await asyncio.gather(*map(WorkerProcess.adopt, folders))
            ):
                log.info("Adopted worker %s of %s", spec.slot, spec.deployment.id)
                self._keep(SlotKeeper(self._host, spec, process))
            await self.uplink.leader()  # until then, whatever runs is right
            self._group.create_task(self._sweep_logs())
            while True:
                await self._changed.wait()
                self._changed.clear()
                self._reconcile()

    def _reconcile(self) -> None:
        actual = {
            port: None if each.stopping else each.spec for port, each in self._keepers.items()
        }
        for action in plan(self._desired, actual):
            if isinstance(action, Launch):
                self._keep(SlotKeeper(self._host, action.spec))
            elif isinstance(action, Update):
                self._keepers[action.spec.slot.port].update(action.spec)
            else:
                self._keepers[action.spec.slot.port].stop()
        self._host.code.keep_only(self._deployments())

    def _deployments(self) -> list[Deployment]:
        specs = [*self._desired.values(), *(keeper.spec for keeper in self._keepers.values())]
        return [spec.deployment for spec in specs]

    def _keep(self, keeper: SlotKeeper) -> None:
        async def keep() -> None:
            await keeper.run()
            del self._keepers[keeper.spec.slot.port]
            self._changed.set()

        self._keepers[keeper.spec.slot.port] = keeper
        self._group.create_task(keep())

    async def serve_logs(self) -> None:
        """One request at a time, so that searches cannot take over the host."""
        own = self._settings.log_path, self._hello.host, self._hello.ports
        while True:
            request = await self._log_requests.get()
            try:
                self.uplink.reply(await asyncio.to_thread(read_reply, request, *own))
            except Exception as error:  # whatever it is, it must not stop the workers
                log.warning("Cannot read the logs: %s", error)

    async def _sweep_logs(self) -> None:
        age = 60 * self._settings.log_age_mins
        while True:
            in_use = [each.id for each in self._deployments()]
            await asyncio.to_thread(
                remove_old_logs, self._settings.log_path, in_use, time.time() - age
            )
            await asyncio.sleep(min(age, _LOG_SWEEP_SECS))


def _identity(folder: Path) -> str:
    """The same after a restart, so that assignments still apply."""
    path = folder / "id"
    if not path.exists() or not path.read_text():
        path.write_text(str(uuid.uuid4()))
    return path.read_text()


@asynccontextmanager
async def open_supervisor(conf: Conf, tethered: bool = False) -> AsyncIterator[Supervisor]:
    """It runs for as long as the block does. `tethered` workers end even if it is killed."""
    conf = resolved(conf)
    settings = parse(ClusterSettings, conf)
    folder = settings.local_path / "supervisor"
    with claim(folder, "supervisor"):
        private_dir(settings.log_path)
        async with open_store(settings) as (store, store_changed):
            supervisor = Supervisor(conf, store, store_changed, folder, tethered)
            async with running(
                supervisor.stay_in_touch(), supervisor.run(), supervisor.serve_logs()
            ):
                yield supervisor
