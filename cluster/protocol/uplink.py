"""A daemon's connection to the leader, made again when it breaks or the leader changes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing, suppress
from ssl import SSLContext

from squall.cluster.host.background import running, wait_for_event
from squall.cluster.protocol.channel import Channel
from squall.cluster.protocol.messages import (
    Desired,
    DrpcHello,
    Heartbeat,
    LogReply,
    LogRequest,
    Report,
    SupervisorHello,
    WorkerAction,
)
from squall.cluster.store.base import Store, StoreUnavailableError
from squall.cluster.store.records import NimbusAddress

log = logging.getLogger(__name__)

_HEARTBEAT_SECS = 1.0
_LEADER_CHECK_SECS = 5.0  # a backstop: the store tells of a new one

Order = Desired | WorkerAction | LogRequest


class Uplink:
    def __init__(
        self,
        store: Store,
        store_changed: asyncio.Event,
        hello: SupervisorHello | DrpcHello,
        on_order: Callable[[Order], None],
        tls: SSLContext | None = None,
    ) -> None:
        self.tls = tls
        self._store = store
        self._store_changed = store_changed
        self._hello = hello
        self._on_order = on_order
        self._leader: NimbusAddress | None = None  # once it has answered
        self._channel: Channel[Order] | None = None
        self._joined = asyncio.Event()
        self._unsent: dict[tuple[int, bool], Report] = {}
        self._news = asyncio.Event()

    async def leader(self) -> NimbusAddress:
        """Waits for one, if need be."""
        while self._leader is None:
            await self._joined.wait()
        return self._leader

    def report(self, report: Report) -> None:
        # A later report replaces an earlier one, but the news of a death must outlast a restart.
        key = report.slot.port, report.alive
        self._unsent.pop(key, None)
        self._unsent[key] = report
        self._news.set()

    def reply(self, message: LogReply) -> None:
        if self._channel:
            self._channel.send(message)

    async def run(self) -> None:
        complained = False
        while True:
            try:
                leader = await asyncio.to_thread(self._store.leader)
                if leader is None:
                    raise ConnectionError("none leads yet")
                await self._converse(leader)
            except (OSError, StoreUnavailableError) as error:
                if self._leader or not complained:
                    log.warning("Waiting for the Nimbus of %s: %s", self._store.location, error)
                complained = True
            self._leader = None
            self._joined.clear()
            await wait_for_event(self._store_changed, self._store.poll_secs)

    async def _converse(self, leader: NimbusAddress) -> None:
        channel: Channel[Order] = await Channel.to_nimbus(leader, Order, self.tls)
        self._channel = channel
        with closing(channel):
            channel.send(self._hello)
            async with running(self._beat(channel), self._watch(leader)):
                while True:
                    order = await channel.receive()
                    if self._leader is None:
                        log.info("Joined Nimbus %s", leader)
                    self._leader = leader
                    self._joined.set()
                    self._on_order(order)

    async def _beat(self, channel: Channel[Order]) -> None:
        while True:
            channel.send(Heartbeat(tuple(self._unsent.values())))
            self._unsent.clear()
            await channel.drain()
            await wait_for_event(self._news, _HEARTBEAT_SECS)

    async def _watch(self, leader: NimbusAddress) -> None:
        """A leader that hangs keeps its connections open."""
        while True:
            await wait_for_event(self._store_changed, _LEADER_CHECK_SECS)
            with suppress(StoreUnavailableError):
                if await asyncio.to_thread(self._store.leader) != leader:
                    self._store_changed.set()
                    raise ConnectionError(f"{leader} no longer leads")
