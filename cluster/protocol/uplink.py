"""A daemon's connection to the leading Nimbus. It reconnects after a break or a new election."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing, suppress
from ssl import SSLContext

from squall.cluster.host.background import running, wait_for_event
from squall.cluster.protocol.channel import Channel
from squall.cluster.protocol.messages import (
    Built,
    Desired,
    DrpcHello,
    Heartbeat,
    JavaReply,
    JavaRequest,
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
_LEADER_CHECK_SECS = 5.0  # a fallback: the store normally announces a new leader

FromNimbus = Desired | WorkerAction | LogRequest | JavaRequest


class Uplink:
    """Sends heartbeats and reports to the leader, and passes its messages to `on_message`.

    While there is no leader, only the latest report of each worker is kept.
    """

    def __init__(
        self,
        store: Store,
        store_changed: asyncio.Event,
        hello: SupervisorHello | DrpcHello,
        on_message: Callable[[FromNimbus], None],
        tls: SSLContext | None = None,
    ) -> None:
        self.tls = tls
        self._store = store
        self._store_changed = store_changed
        self._hello = hello
        self._on_message = on_message
        self._leader: NimbusAddress | None = None  # set once the leader has answered
        self._channel: Channel[FromNimbus] | None = None
        self._joined = asyncio.Event()
        self._unsent: dict[tuple[int, bool], Report] = {}
        self._has_reports = asyncio.Event()
        self._status = 0, False

    @property
    def is_connected(self) -> bool:
        return self._leader is not None

    async def leader(self) -> NimbusAddress:
        """The leader's address. Waits until a leader has answered."""
        while self._leader is None:
            await self._joined.wait()
        return self._leader

    def report(self, report: Report) -> None:
        # A later report replaces an earlier one. A death has its own key, so that the restarted
        # worker's first report cannot hide it.
        key = report.slot.port, report.alive
        self._unsent.pop(key, None)
        self._unsent[key] = report
        self._has_reports.set()

    def set_status(self, workers: int, is_stopping: bool) -> None:
        if self._status != (workers, is_stopping):
            self._status = workers, is_stopping
            self._has_reports.set()

    def reply(self, message: LogReply | JavaReply | Built) -> None:
        if self._channel:
            self._channel.send(message)

    async def run(self) -> None:
        warned = False
        while True:
            try:
                leader = await asyncio.to_thread(self._store.leader)
                if leader is None:
                    raise ConnectionError("none leads yet")
                await self._serve(leader)
            except (OSError, StoreUnavailableError) as error:
                if self._leader or not warned:
                    log.warning("Waiting for the Nimbus of %s: %s", self._store.location, error)
                warned = True
            self._leader = None
            self._joined.clear()
            await wait_for_event(self._store_changed, self._store.poll_secs)

    async def _serve(self, leader: NimbusAddress) -> None:
        channel: Channel[FromNimbus] = await Channel.to_nimbus(leader, FromNimbus, self.tls)
        self._channel = channel
        with closing(channel):
            channel.send(self._hello)
            async with running(self._send_heartbeats(channel), self._watch_leader(leader)):
                while True:
                    message = await channel.receive()
                    if self._leader is None:
                        log.info("Joined Nimbus %s", leader)
                    self._leader = leader
                    self._joined.set()
                    self._on_message(message)

    async def _send_heartbeats(self, channel: Channel[FromNimbus]) -> None:
        while True:
            channel.send(Heartbeat(tuple(self._unsent.values()), *self._status))
            self._unsent.clear()
            await channel.drain()
            await wait_for_event(self._has_reports, _HEARTBEAT_SECS)

    async def _watch_leader(self, leader: NimbusAddress) -> None:
        """Raise when the store names another leader. A hung one never closes its connections."""
        while True:
            await wait_for_event(self._store_changed, _LEADER_CHECK_SECS)
            with suppress(StoreUnavailableError):
                if await asyncio.to_thread(self._store.leader) != leader:
                    self._store_changed.set()
                    raise ConnectionError(f"{leader} no longer leads")
