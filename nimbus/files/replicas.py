"""The leader's side of replication, which keeps every file on every Nimbus.

The leader repeatedly sends each follower the full set of wanted digests. The follower downloads
what it lacks, deletes the rest, and answers with what it holds. The leader in turn downloads any
wanted file that only a follower has. An upload waits for enough copies before a record names it, so
that a failover does not lose the file.
"""

import asyncio
import logging
import time
from contextlib import closing
from dataclasses import dataclass, field

from squall.cluster.host.background import wait_for_event
from squall.cluster.protocol.channel import Channel
from squall.cluster.protocol.messages import Holding, Keep
from squall.cluster.store.records import NimbusAddress
from squall.nimbus.files.blob_files import BlobFiles
from squall.stream.errors import SquallError

log = logging.getLogger(__name__)

_RETRY_SECS, _CHECK_SECS = 0.5, 5.0


@dataclass
class _Follower:
    reachable: bool = True
    digests: frozenset[str] = frozenset()
    wanted_changed: asyncio.Event = field(default_factory=asyncio.Event)


class Replicas:
    """Tracks which followers hold which files, with one background task for each follower."""

    def __init__(self, leader: NimbusAddress, blob_files: BlobFiles) -> None:
        self._leader = leader
        self._blob_files = blob_files
        self._wanted: frozenset[str] | None = None
        self._followers: dict[NimbusAddress, _Follower] = {}
        self._tasks: dict[NimbusAddress, asyncio.Task[None]] = {}
        self._progress = asyncio.Event()
        self._stopped: SquallError | None = None

    def stop(self, reason: SquallError) -> None:
        self.follow([])
        self._stopped = reason

    def want(self, digests: frozenset[str]) -> None:
        """Set the files that every Nimbus should hold. All others may be deleted."""
        if digests != self._wanted and not self._stopped:
            self._wanted = digests
            self._blob_files.keep_only(digests, time.time())
            for follower in self._followers.values():
                follower.wanted_changed.set()

    def follow(self, nimbuses: list[NimbusAddress]) -> None:
        """Set the Nimbuses to replicate to."""
        current = set() if self._stopped else set(nimbuses) - {self._leader}
        for address in self._followers.keys() - current:
            del self._followers[address]
            self._tasks.pop(address).cancel()
        for address in current - self._followers.keys():
            self._followers[address] = _Follower()
            self._tasks[address] = asyncio.create_task(self._keep_in_sync(address))
        self._announce_progress()

    def count(self, digest: str) -> int:
        return self._blob_files.path(digest).exists() + self._followers_holding(digest)

    def _followers_holding(self, digest: str) -> int:
        return sum(each.reachable and digest in each.digests for each in self._followers.values())

    async def until_copied(self, digest: str, copies: int, seconds: float) -> None:
        """Wait until `copies` Nimbuses hold the file, counting the leader.

        If at least `copies` followers are reachable, wait for that many followers, so that the
        count still holds if the leader is lost. A negative `seconds` means no time limit.
        """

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

    async def _keep_in_sync(self, address: NimbusAddress) -> None:
        follower = self._followers[address]
        while True:
            try:
                channel: Channel[Holding] = await Channel.to_nimbus(
                    address, Holding, self._blob_files.tls
                )
                with closing(channel):
                    while True:
                        await self._sync_once(address, follower, channel)
            except OSError as error:
                if follower.reachable:
                    log.warning("Cannot copy files to Nimbus %s: %s", address, error)
                follower.reachable = False
                self._announce_progress()
            await asyncio.sleep(_RETRY_SECS)

    async def _sync_once(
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
        for digest in (wanted & follower.digests) - self._blob_files.digests():
            try:
                await self._blob_files.copy_from(address, digest)
            except SquallError as error:
                log.warning("%s", error)
        behind = (wanted & self._blob_files.digests()) - follower.digests
        await wait_for_event(follower.wanted_changed, _RETRY_SECS if behind else _CHECK_SECS)
