"""The leader's part in keeping every file on every Nimbus."""

import asyncio
import logging
import time
from contextlib import closing
from dataclasses import dataclass, field

from squall.cluster.host.background import wait_for_event
from squall.cluster.protocol.channel import Channel
from squall.cluster.protocol.messages import Holding, Keep
from squall.cluster.store.records import NimbusAddress
from squall.nimbus.files.blob_files import Vault
from squall.stream.errors import SquallError

log = logging.getLogger(__name__)

_RETRY_SECS, _CHECK_SECS = 0.5, 5.0


@dataclass
class _Follower:
    reachable: bool = True
    digests: frozenset[str] = frozenset()
    news: asyncio.Event = field(default_factory=asyncio.Event)


class Replicas:
    def __init__(self, leader: NimbusAddress, vault: Vault) -> None:
        self._leader = leader
        self._vault = vault
        self._wanted: frozenset[str] | None = None
        self._followers: dict[NimbusAddress, _Follower] = {}
        self._tasks: dict[NimbusAddress, asyncio.Task[None]] = {}
        self._progress = asyncio.Event()
        self._stopped: SquallError | None = None

    def stop(self, reason: SquallError) -> None:
        self.follow([])
        self._stopped = reason

    def want(self, digests: frozenset[str]) -> None:
        """Hold these files everywhere, and no others."""
        if digests != self._wanted and not self._stopped:
            self._wanted = digests
            self._vault.keep_only(digests, time.time())
            for follower in self._followers.values():
                follower.news.set()

    def follow(self, nimbuses: list[NimbusAddress]) -> None:
        """Work with just these from now on."""
        current = set() if self._stopped else set(nimbuses) - {self._leader}
        for address in self._followers.keys() - current:
            del self._followers[address]
            self._tasks.pop(address).cancel()
        for address in current - self._followers.keys():
            self._followers[address] = _Follower()
            self._tasks[address] = asyncio.create_task(self._tend(address))
        self._announce_progress()

    def count(self, digest: str) -> int:
        return self._vault.path(digest).exists() + self._followers_holding(digest)

    def _followers_holding(self, digest: str) -> int:
        return sum(each.reachable and digest in each.digests for each in self._followers.values())

    async def until_copied(self, digest: str, copies: int, seconds: float) -> None:
        """Wait for that many copies, and that many followers if so many are live."""

        def needed() -> int:
            live = sum(each.reachable for each in self._followers.values())
            return max(min(copies, live), copies - 1)

        try:
            async with asyncio.timeout(None if seconds < 0 else seconds):
                while self._followers_holding(digest) < needed() and not self._stopped:
                    await self._progress.wait()
        except TimeoutError:
            raise SquallError(
                f"After {seconds:g} s, {self._followers_holding(digest)} other Nimbuses hold the "
                f"upload, and {needed()} must (topology.min.replication.count is {copies})"
            ) from None
        if self._stopped:
            raise self._stopped

    def _announce_progress(self) -> None:
        self._progress.set()
        self._progress.clear()

    async def _tend(self, address: NimbusAddress) -> None:
        follower = self._followers[address]
        while True:
            try:
                channel: Channel[Holding] = await Channel.to_nimbus(
                    address, Holding, self._vault.tls
                )
                with closing(channel):
                    while True:
                        await self._compare(address, follower, channel)
            except OSError as error:
                if follower.reachable:
                    log.warning("Cannot copy files to Nimbus %s: %s", address, error)
                follower.reachable = False
                self._announce_progress()
            await asyncio.sleep(_RETRY_SECS)

    async def _compare(
        self, address: NimbusAddress, follower: _Follower, channel: Channel[Holding]
    ) -> None:
        wanted = self._wanted
        assert wanted is not None
        channel.send(Keep(self._leader, wanted))
        holding = await channel.receive()
        if holding.problem:
            raise OSError(holding.problem)
        follower.digests = holding.digests
        follower.reachable = True
        self._announce_progress()
        # A leader may have missed a file while it was down, or have lost its disk.
        for digest in (wanted & follower.digests) - self._vault.digests():
            try:
                await self._vault.copy_from(address, digest)
            except SquallError as error:
                log.warning("%s", error)
        behind = (wanted & self._vault.digests()) - follower.digests
        await wait_for_event(follower.news, _RETRY_SECS if behind else _CHECK_SECS)
