"""The leader's state, and the loop that keeps the store and the supervisors in step with it.

`Master` holds a copy of the store's records. Every change is made under one lock (`writing`), and
goes to the store before the copy. After each change, and at least once a second, `reconcile`
decides what else must change, and each supervisor is sent its topologies if they differ from what
it was last sent.

A failed write may or may not have happened, so the copy can no longer be trusted. Any such failure
ends the term, and the next leader loads the records again.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from squall.cluster.host.background import wait_for_event
from squall.cluster.host.state_location import state_location_in
from squall.cluster.protocol.messages import Desired, DrpcHello, Report, WorkerAction
from squall.cluster.settings.keys import ClusterSettings, Conf, TopologySettings
from squall.cluster.store.base import Store, StoreUnavailableError
from squall.cluster.store.records import (
    Blob,
    Deployment,
    Drain,
    NimbusAddress,
    PastTopology,
    Program,
    Slot,
)
from squall.nimbus.autoscaling.autoscaler import Autoscaler
from squall.nimbus.files.blob_files import BlobFiles, digest_of, storing
from squall.nimbus.files.replicas import Replicas
from squall.nimbus.java import JavaChecks
from squall.nimbus.logs import SupervisorLogs
from squall.nimbus.reconcile import REJOIN_SECS, Observed, Remove, Short, reconcile
from squall.nimbus.scheduling.scheduler import Host, Scheduler
from squall.nimbus.state_place import place_of
from squall.nimbus.stats.topology import TopologyStats
from squall.nimbus.supervisors import Supervisors
from squall.stream.errors import SquallError

log = logging.getLogger(__name__)

_RECONCILE_SECS = 1.0
_PAUSED_SECS = 3.0  # if a wait overruns by this much, Nimbus itself was paused
_HISTORY_KEPT = 1000


class NotAliveError(SquallError):
    pass


@dataclass(frozen=True)
class NimbusContext:
    """The parts of a Nimbus that exist whether or not it leads, and so outlast a term."""

    conf: Conf
    settings: ClusterSettings
    address: NimbusAddress
    store: Store
    blob_files: BlobFiles
    stats: dict[str, TopologyStats] = field(default_factory=lambda: defaultdict(TopologyStats))


class Master:
    """The state of one term as leader. The constructor reads the store, and so blocks."""

    def __init__(self, context: NimbusContext) -> None:
        self.context = context
        self.deployments = {each.id: each for each in context.store.load(Deployment)}
        self.blobs = {each.key: each for each in context.store.load(Blob)}
        self.history = sorted(context.store.load(PastTopology), key=lambda each: each.removed_at)
        self.drains = {each.name: each for each in context.store.load(Drain)}
        self.shortages: dict[str, str] = {}  # what each topology lacks, by its id
        self.stats = context.stats
        for each in self.deployments.values():
            self.stats[each.id].begin_term(each)
        self.supervisors = Supervisors(context.settings.supervisor_timeout, time.monotonic())
        self.replicas = Replicas(context.address, context.blob_files)
        self.worker_actions: set[tuple[Slot, WorkerAction]] = set()  # not yet delivered
        self.drpc_servers: list[DrpcHello] = []  # one for each connection
        # How to send to each of them, and the functions that it was last told of.
        self.drpc_links: dict[Callable[[Desired], None], frozenset[str] | None] = {}
        self.autoscalers: dict[str, Autoscaler] = defaultdict(Autoscaler)  # by topology id
        self.supervisor_logs = SupervisorLogs()
        self.java_checks = JavaChecks(self.supervisors)
        self.changed = asyncio.Event()
        self._began_at = time.monotonic()
        self._writing = asyncio.Lock()
        self._pinned: Counter[str] = Counter()
        self._failure: StoreUnavailableError | None = None
        self._want_files()

    @property
    def has_heard_supervisors(self) -> bool:
        """Whether the supervisors have had time to find this leader."""
        return time.monotonic() - self._began_at >= REJOIN_SECS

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

    def by_id_or_name(self, text: str) -> Deployment:
        return self.deployments.get(text) or self.by_name(text)

    def past(self, id_or_name: str) -> PastTopology:
        """The removed topology with that id, or the latest with that name."""
        for each in reversed(self.history):
            if id_or_name in (each.id, each.id.rsplit("-", 2)[0]):
                return each
        raise NotAliveError(f"{id_or_name} is not alive")

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Hold the write lock during the block, and then reconcile."""
        async with self._writing:
            yield
            await self._reconcile()

    @asynccontextmanager
    async def replicating(self, upload: Path, settings: TopologySettings) -> AsyncIterator[str]:
        """Copy an upload to enough Nimbuses, and yield its digest.

        The block must save a record that names the digest. Otherwise the file is deleted later.
        """
        digest = await asyncio.to_thread(digest_of, upload)
        self._pinned[digest] += 1
        try:
            with storing():
                await asyncio.to_thread(self.context.blob_files.add, upload, digest)
            self._want_files()
            nimbuses = await self._call_store(self.context.store.nimbuses)
            self.replicas.follow(nimbuses)
            await self.replicas.until_copied(digest, settings.replicas, settings.replication_wait)
            yield digest
        finally:
            self._pinned -= Counter([digest])

    async def change(self, name: str, step: Callable[[Deployment], Deployment]) -> None:
        async with self.writing():
            await self.save(step(self.by_name(name)))

    async def save(self, deployment: Deployment) -> None:
        deployment = replace(deployment, revision=deployment.revision + 1)
        await self._call_store(self.context.store.save, deployment.id, deployment)
        before = self.deployments.get(deployment.id)
        self.deployments[deployment.id] = deployment
        self.stats[deployment.id].follow(deployment)
        for line in describe_changes(before, deployment):
            log.info("%s %s", deployment.id, line)

    async def save_blob(self, blob: Blob) -> None:
        await self._call_store(self.context.store.save, blob.key, blob)
        self.blobs[blob.key] = blob

    async def remove_blob(self, key: str) -> None:
        await self._call_store(self.context.store.remove, Blob, key)
        del self.blobs[key]

    async def save_drain(self, drain: Drain) -> None:
        await self._call_store(self.context.store.save, drain.name, drain)
        self.drains[drain.name] = drain
        log.info("%s is taken out of service", drain.name)

    async def remove_drain(self, name: str) -> None:
        await self._call_store(self.context.store.remove, Drain, name)
        del self.drains[name]
        log.info("%s is back in service", name)

    async def _call_store(self, method: Callable[..., Any], *arguments: object) -> Any:
        """Call the store in a thread. A failure ends the term, as our copy may now be stale."""
        if self._failure:
            raise self._failure
        try:
            return await asyncio.to_thread(method, *arguments)
        except StoreUnavailableError as error:
            self.end(error)
            raise

    def end(self, reason: StoreUnavailableError) -> None:
        self._failure = reason
        self.replicas.stop(reason)
        self.changed.set()

    def record(self, report: Report) -> None:
        if deployment := self.deployments.get(report.topology_id):
            self.stats[deployment.id].record(report, time.time())
            self.autoscalers[deployment.id].record(report, time.time())
            is_finished = report.checkpoints and report.checkpoints.is_finished
            if deployment.draining or deployment.trial or is_finished:
                self.changed.set()

    async def run(self) -> None:
        """Reconcile on each change and once a second. Raises when the term ends."""
        while not self._failure:
            async with self.writing():
                for each in list(self.deployments.values()):
                    self.stats[each.id].update_histories(each.program, time.time())
                    await self._autoscale(each)
            before = time.monotonic()
            await wait_for_event(self.changed, _RECONCILE_SECS)
            if time.monotonic() - before > _RECONCILE_SECS + _PAUSED_SECS:
                self.supervisors.reset_timeouts(time.monotonic())
        raise self._failure

    async def _autoscale(self, deployment: Deployment) -> None:
        @cache
        def scheduler() -> Scheduler:
            offered = self.supervisors.offered(time.monotonic())
            deployments = self.deployments.values()
            return Scheduler(deployments, offered, self._hosts(), self.drains, self.stats)

        def shortage(program: Program) -> str | None:
            return scheduler().shortage_for_resize(deployment, program)

        try:
            after = self.autoscalers[deployment.id].step(deployment, time.time(), shortage)
            if after is not deployment:
                await self.save(after)
        except SquallError as error:  # one topology must not hold up the others
            log.error("%s", error)

    async def _reconcile(self) -> None:
        if self._failure:
            return
        now = time.monotonic()
        seen = Observed(
            offered=self.supervisors.offered(now),
            is_lost=lambda slot: self.supervisors.is_lost(slot, now),
            stats=self.stats,
            blobs=self.blobs,
            settings=self.context.settings,
            now=time.time(),
            leading_secs=now - self._began_at,
            builds=self.supervisors.builds(now),
            hosts=self._hosts(),
            drains=self.drains,
        )
        actions = reconcile(self.deployments.values(), seen)
        self.shortages = {e.deployment.id: e.text for e in actions if isinstance(e, Short)}
        for action in [each for each in actions if not isinstance(each, Short)]:
            try:
                await (self._remove if isinstance(action, Remove) else self.save)(action.deployment)
                self.changed.set()  # reconcile again, as another topology may want the freed slots
            except StoreUnavailableError:
                return
            except SquallError as error:  # one topology must not hold up the others
                log.error("%s", error)
        self._want_files()
        self._tell_supervisors()
        self._tell_drpc_servers()

    def _hosts(self) -> dict[str, Host]:
        counts = self.context.settings.by_resources
        return {
            each.hello.id: Host(
                each.hello.capacity if counts else None, each.hello.release, each.is_stopping
            )
            for each in self.supervisors.known()
        }

    async def _remove(self, deployment: Deployment) -> None:
        outcome = deployment.outcome or self.stats[deployment.id].outcome(deployment.assignment)
        place = place_of(deployment, state_location_in(self.context.settings))
        store, past = self.context.store, PastTopology(deployment.id, time.time(), outcome, place)
        await self._call_store(store.save, past.id, past)
        await self._call_store(store.remove, Deployment, deployment.id)
        drained = self.stats[deployment.id].is_drained(deployment.assignment)
        del self.deployments[deployment.id], self.stats[deployment.id]
        self.autoscalers.pop(deployment.id, None)
        log.info("%s is removed: %s", past.id, "drained" if drained else "its wait is over")
        self.history.append(past)
        while len(self.history) > _HISTORY_KEPT:
            await self._call_store(store.remove, PastTopology, self.history.pop(0).id)

    def _want_files(self) -> None:
        digests = {*self._pinned, *(blob.digest for blob in self.blobs.values())}
        for deployment in self.deployments.values():
            digests.update(each for program in deployment.programs for each in program.digests)
            digests.update(deployment.controls.blobs.values())
        self.replicas.want(frozenset(digests))

    def _tell_drpc_servers(self) -> None:
        programs = (program for each in self.deployments.values() for program in each.programs)
        components = (each for program in programs for each in program.topology.components)
        functions = frozenset(filter(None, (each.drpc_function for each in components)))
        for send, told in self.drpc_links.items():
            if functions != told:
                send(Desired((), drpc_functions=functions))
                self.drpc_links[send] = functions

    def _tell_supervisors(self) -> None:
        hosted: dict[str, list[Deployment]] = defaultdict(list)
        for deployment in self.deployments.values():
            for name in {slot.supervisor for slot in deployment.slots}:
                hosted[name].append(deployment)
        drpc_servers = tuple(sorted({each.invocations for each in self.drpc_servers}))
        taps = {name: self.stats[name].tap_leases.taps(time.time()) for name in self.deployments}
        for registration in self.supervisors.connected():
            own = tuple(hosted[registration.hello.id])
            desired = Desired(own, drpc_servers, {d.id: taps[d.id] for d in own if taps[d.id]})
            if registration.send and desired != registration.last_desired:
                registration.send(desired)
                registration.last_desired = desired
        self.worker_actions = {
            (slot, action)
            for slot, action in self.worker_actions
            if hosted[slot.supervisor] and not self.supervisors.send(slot.supervisor, action)
        }


def describe_changes(before: Deployment | None, after: Deployment) -> list[str]:
    """The lines to log about a topology whose record has changed."""
    if before is None:
        return ["is accepted"]
    slots = ", ".join(map(str, after.slots)) or "no slot: there is no room"
    # The rest may be a task's own text and traceback, which its log has.
    reason = (after.rollback_reason or "").partition("\n")[0]
    changes = {
        f"is {after.status}": after.status != before.status,
        "is building an update": after.staged and not before.staged,
        "is draining for a change": after.change and not before.change,
        f"goes back to its old version: {reason}": reason and not before.rollback_reason,
        f"is assigned to {slots}": after.assignment != before.assignment,
    }
    decisions = [
        f"goes from {each.before} to {each.after} tasks of [{each.component}]: {each.reason}"
        if each.after != each.before
        else f"keeps {each.before} tasks of [{each.component}]: {each.reason}"
        for each in after.decisions
        if each not in before.decisions
    ]
    return decisions + [line for line, happened in changes.items() if happened]
