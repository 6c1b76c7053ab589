"""Leader election among the Nimbuses.

Each Nimbus registers in the store, and campaigns whenever no other Nimbus leads. The winner loads
the desired state into a new `Master`, which lasts for one term. The term ends when the store names
another leader or becomes unavailable, and this Nimbus is then a follower again. Running topologies
carry on while there is no leader.
"""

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
    """One Nimbus. It has a `master` while it leads, and otherwise tracks who the leader is."""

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
        """Whether a leader can take calls. False while this Nimbus is loading after a win."""
        return self.leads or self._is_other(self.leader)

    def _is_other(self, leader: NimbusAddress | None) -> bool:
        """Compare only host and port: after a restart, the store may name our old process."""
        return leader is not None and str(leader) != str(self.context.address)

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for `condition`, which is checked each time that the leader is looked up."""
        while not condition():
            await self._view_changed.wait()

    async def run(self) -> None:
        store = self.context.store
        while True:
            try:
                await self._refresh()
                vacant = not self._is_other(self.leader)
                if vacant and await asyncio.to_thread(store.campaign, self.context.address):
                    await self._lead(await asyncio.to_thread(Master, self.context))
            except StoreUnavailableError as error:
                if str(error) != self.problem:
                    log.warning("%s. Running topologies carry on.", error)
                self.problem = str(error)
                self._set_view(None, [])
            await wait_for_event(self._store_changed, store.poll_secs)

    async def _refresh(self) -> None:
        store = self.context.store

        def read() -> tuple[NimbusAddress | None, list[NimbusAddress]]:
            store.register(self.context.address)
            return store.leader(), store.nimbuses()

        self._set_view(*await asyncio.to_thread(read))
        self.problem = "none has been elected yet"

    def _set_view(self, leader: NimbusAddress | None, nimbuses: list[NimbusAddress]) -> None:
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
                await self._refresh()
                while self.leader == self.context.address:
                    master.replicas.follow(self.nimbuses)
                    await wait_for_event(self._store_changed, _LEADER_CHECK_SECS)
                    await self._refresh()
        finally:
            self._master = None
            master.end(StoreUnavailableError(f"Nimbus {self.context.address} has lost the lead"))
            self._set_view(self.leader, self.nimbuses)
            log.info("No longer leading")
