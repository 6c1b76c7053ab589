"""One Nimbus among its peers: it leads when it can, and otherwise knows who does."""

import asyncio
import logging
from collections.abc import Callable

from squall.cluster.host.background import running, wait_for_event
from squall.cluster.store.base import StoreUnavailableError
from squall.cluster.store.records import NimbusAddress
from squall.nimbus.master import Master, NimbusContext

log = logging.getLogger(__name__)

_LEADER_CHECK_SECS = 2.0


class Candidate:
    def __init__(self, context: NimbusContext, store_changed: asyncio.Event) -> None:
        self.context = context
        self.leader: NimbusAddress | None = None
        self.nimbuses: list[NimbusAddress] = []
        self.problem = "none has been elected yet"  # why there is no leader
        self._master: Master | None = None
        self._store_changed = store_changed
        self._view_changed = asyncio.Event()

    @property
    def leads(self) -> bool:
        return self._master is not None

    @property
    def master(self) -> Master:
        if self._master is None:
            raise StoreUnavailableError(f"Nimbus {self.context.address} is not the leader")
        return self._master

    @property
    def knows_leader(self) -> bool:
        """False also while this one has won, and is still loading the state."""
        return self.leads or self._is_other(self.leader)

    def _is_other(self, leader: NimbusAddress | None) -> bool:
        """After a restart the store may still name our earlier life, which had the same port."""
        return leader is not None and str(leader) != str(self.context.address)

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._view_changed.wait()

    async def run(self) -> None:
        store = self.context.store
        while True:
            try:
                await self._look()
                vacant = not self._is_other(self.leader)
                if vacant and await asyncio.to_thread(store.campaign, self.context.address):
                    await self._lead(await asyncio.to_thread(Master, self.context))
            except StoreUnavailableError as error:
                if str(error) != self.problem:
                    log.warning("%s. Running topologies carry on.", error)
                self.problem = str(error)
                self._see(None, [])
            await wait_for_event(self._store_changed, store.poll_secs)

    async def _look(self) -> None:
        store = self.context.store

        def look() -> tuple[NimbusAddress | None, list[NimbusAddress]]:
            store.register(self.context.address)
            return store.leader(), store.nimbuses()

        self._see(*await asyncio.to_thread(look))
        self.problem = "none has been elected yet"

    def _see(self, leader: NimbusAddress | None, nimbuses: list[NimbusAddress]) -> None:
        if leader != self.leader and self._is_other(leader):
            log.info("Following the leader %s", leader)
        self.leader, self.nimbuses = leader, nimbuses
        self._view_changed.set()
        self._view_changed.clear()

    async def _lead(self, master: Master) -> None:
        for topology_id in self.context.stats.keys() - master.deployments.keys():
            del self.context.stats[topology_id]
        log.info("Leading, with %d topologies", len(master.deployments))
        self._master = master
        try:
            async with running(master.run()):
                await self._look()
                while self.leader == self.context.address:
                    master.replicas.follow(self.nimbuses)
                    await wait_for_event(self._store_changed, _LEADER_CHECK_SECS)
                    await self._look()
        finally:
            self._master = None
            master.end(StoreUnavailableError(f"Nimbus {self.context.address} has lost the lead"))
            self._see(self.leader, self.nimbuses)
            log.info("No longer leading")
