"""The supervisor's one connection to Nimbus, made again whenever it breaks."""

import asyncio
import logging
from collections.abc import Callable
from typing import IO

from squall.cluster.background import running, wait_for_event
from squall.cluster.channel import Channel
from squall.cluster.messages import (
    CodeChunk,
    CodeRequest,
    Desired,
    Heartbeat,
    Report,
    SupervisorHello,
)
from squall.cluster.store import Store
from squall.stream.errors import SquallError

log = logging.getLogger(__name__)

_RETRY_SECS = 0.2
_HEARTBEAT_SECS = 1.0

FromNimbus = Desired | CodeChunk


class Uplink:
    def __init__(
        self, store: Store, hello: SupervisorHello, on_desired: Callable[[Desired], None]
    ) -> None:
        self.joined = asyncio.Event()  # Nimbus has answered on the current connection
        self._store = store
        self._hello = hello
        self._on_desired = on_desired
        self._channel: Channel[FromNimbus] | None = None
        self._unsent: dict[tuple[int, bool], Report] = {}
        self._news = asyncio.Event()
        self._fetching = asyncio.Lock()
        self._chunk: asyncio.Future[CodeChunk] | None = None

    def report(self, report: Report) -> None:
        # A later report replaces an earlier one, but the news of a death must outlast a restart.
        key = report.slot.port, bool(report.counters)
        self._unsent.pop(key, None)
        self._unsent[key] = report
        self._news.set()

    async def fetch(self, code: str, file: IO[bytes]) -> None:
        """Download an archive, waiting for Nimbus if it is away."""
        while True:
            # Shielded, so that a cancelled fetch cannot leave its answer for the next one.
            chunk = await asyncio.shield(self._request(CodeRequest(code, file.tell())))
            if chunk is None:
                continue
            if chunk.error:
                raise SquallError(chunk.error)
            if not chunk.data:
                return
            file.write(chunk.data)

    async def _request(self, request: CodeRequest) -> CodeChunk | None:
        async with self._fetching:
            while not self.joined.is_set():
                await self.joined.wait()
            assert self._channel
            self._chunk = asyncio.get_running_loop().create_future()
            self._channel.send(request)
            await asyncio.wait([self._chunk])
            return None if self._chunk.cancelled() else self._chunk.result()

    async def run(self) -> None:
        complained = False
        while True:
            try:
                await self._converse(await self._connect())
            except OSError as error:
                if self.joined.is_set() or not complained:
                    log.warning("Waiting for the Nimbus that uses %s: %s", self._store.path, error)
                complained = True
            self.joined.clear()
            if self._chunk:
                self._chunk.cancel()
            await asyncio.sleep(_RETRY_SECS)

    async def _connect(self) -> Channel[FromNimbus]:
        leader = await asyncio.to_thread(self._store.leader)
        if leader is None:
            raise ConnectionError("none has started yet")
        return Channel(
            *await asyncio.open_connection(leader.host, leader.supervisor_port), FromNimbus
        )

    async def _converse(self, channel: Channel[FromNimbus]) -> None:
        self._channel = channel
        channel.send(self._hello)
        try:
            async with running(self._beat(channel)):
                while True:
                    message = await channel.receive()
                    self.joined.set()
                    if isinstance(message, Desired):
                        self._on_desired(message)
                    elif self._chunk and not self._chunk.done():
                        self._chunk.set_result(message)
        finally:
            channel.close()

    async def _beat(self, channel: Channel[FromNimbus]) -> None:
        while True:
            channel.send(Heartbeat(tuple(self._unsent.values())))
            self._unsent.clear()
            await channel.drain()
            await wait_for_event(self._news, _HEARTBEAT_SECS)
