"""Nimbus's state, and the driver that keeps the store and the supervisors in step with it."""

import asyncio
import json
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from pathlib import Path

from squall.cluster import archive
from squall.cluster.background import wait_for_event
from squall.cluster.messages import Desired, Report
from squall.cluster.settings import ClusterSettings, Conf, TopologySettings, parse
from squall.cluster.state import Deployment, Status
from squall.cluster.store import Store
from squall.nimbus import submission
from squall.nimbus.code import CodeStore, Inbox
from squall.nimbus.lifecycle import Remove, reconcile
from squall.nimbus.stats import TopologyStats
from squall.nimbus.supervisors import Supervisors
from squall.stream.errors import SquallError
from squall.stream.topology import Topology

log = logging.getLogger(__name__)

_BACKSTOP_SECS = 1.0


class NotAliveError(SquallError):
    pass


class AlreadyAliveError(SquallError):
    pass


class Master:
    def __init__(self, conf: Conf, store: Store, folder: Path) -> None:
        self.conf = conf
        self.settings = parse(ClusterSettings, conf)
        self.deployments = {each.id: each for each in store.deployments()}
        self.stats = {topology_id: TopologyStats() for topology_id in self.deployments}
        self.supervisors = Supervisors(self.settings.supervisor_timeout, time.monotonic())
        self.inbox = Inbox(folder / "inbox", self.settings)
        self.code = CodeStore(folder / "code")
        self.changed = asyncio.Event()
        self._store = store
        self._counter = count(1)
        self._writing = asyncio.Lock()
        self._discard_unused_code()

    def by_id(self, topology_id: str) -> Deployment:
        if topology_id not in self.deployments:
            raise NotAliveError(f"{topology_id} is not alive")
        return self.deployments[topology_id]

    def find(self, name: str) -> Deployment | None:
        return next((each for each in self.deployments.values() if each.name == name), None)

    def by_name(self, name: str) -> Deployment:
        if deployment := self.find(name):
            return deployment
        raise NotAliveError(f"{name} is not alive")

    async def submit(
        self, name: str, location: str, json_conf: str, topology: Topology, active: bool, owner: str
    ) -> None:
        submission.check_name(name)
        self._check_free(name)
        conf = submission.topology_conf(self.conf, json_conf)
        executors = submission.executors_of(topology, conf)
        upload = self.inbox.finished(location)
        resources = await asyncio.to_thread(archive.check, upload, self.settings.max_code_bytes)
        submission.check_programs(topology, resources)
        async with self._writing:
            self._check_free(name)
            now = time.time()
            topology_id = f"{name}-{next(self._counter)}-{int(now)}"
            conf |= {
                "storm.id": topology_id,
                "topology.name": name,
                "topology.submitter.user": owner,
            }
            deployment = Deployment(
                id=topology_id,
                name=name,
                owner=owner,
                submitted_at=now,
                code=await asyncio.to_thread(self.code.add, upload),
                topology=topology,
                json_conf=json.dumps(conf),
                executors=executors,
                workers_wanted=parse(TopologySettings, conf).workers,
                status=Status.ACTIVE if active else Status.INACTIVE,
            )
            await self._save(deployment)
            log.info("Accepted %s", topology_id)
            await self._reconcile()

    def _check_free(self, name: str) -> None:
        if self.find(name):
            raise AlreadyAliveError(f"{name} is already alive")

    async def change(self, name: str, step: Callable[[Deployment], Deployment]) -> None:
        async with self._writing:
            deployment = step(self.by_name(name))
            await self._save(deployment)
            log.info("%s is %s", deployment.id, deployment.status)
            await self._reconcile()

    def record(self, report: Report) -> None:
        if stats := self.stats.get(report.topology_id):
            stats.record(report, time.time())
            if report.drained is not None:
                self.changed.set()

    async def run(self) -> None:
        while True:
            await wait_for_event(self.changed, _BACKSTOP_SECS)
            self.inbox.expire(time.monotonic())
            async with self._writing:
                await self._reconcile()

    async def _reconcile(self) -> None:
        now = time.monotonic()
        actions = reconcile(
            self.deployments.values(),
            self.supervisors.offered(now),
            lambda slot: self.supervisors.is_lost(slot, now),
            lambda each: self.stats[each.id].is_drained(each.assignment),
            time.time(),
        )
        for action in actions:
            deployment = action.deployment
            if isinstance(action, Remove):
                await self._remove(deployment)
            else:
                await self._save(deployment)
                slots = ", ".join(str(each.slot) for each in deployment.assignment.workers)
                log.info("Assigned %s to %s", deployment.id, slots or "no slot: none is free")
        self._tell_supervisors(now)

    async def _save(self, deployment: Deployment) -> None:
        await asyncio.to_thread(self._store.save, deployment)
        self.deployments[deployment.id] = deployment
        self.stats.setdefault(deployment.id, TopologyStats())

    async def _remove(self, deployment: Deployment) -> None:
        await asyncio.to_thread(self._store.remove, deployment.id)
        drained = self.stats.pop(deployment.id).is_drained(deployment.assignment)
        del self.deployments[deployment.id]
        self._discard_unused_code()
        log.info("Removed %s: %s", deployment.id, "drained" if drained else "its wait is over")

    def _discard_unused_code(self) -> None:
        self.code.keep_only({each.code for each in self.deployments.values()})

    def _tell_supervisors(self, now: float) -> None:
        hosted: dict[str, list[Deployment]] = defaultdict(list)
        for deployment in self.deployments.values():
            for name in {worker.slot.supervisor for worker in deployment.assignment.workers}:
                hosted[name].append(deployment)
        for member in self.supervisors.live(now):
            desired = Desired(tuple(hosted[member.hello.id]))
            if member.send and desired != member.told:
                member.send(desired)
                member.told = desired
