"""Passes a follower's Thrift calls to the leader, because most clients never ask who leads."""

import asyncio
from contextlib import closing, suppress

from squall.cluster.host.background import running
from squall.cluster.net.tcp import dial
from squall.cluster.net.tls import client_tls
from squall.nimbus.election import Candidate
from squall.stream.errors import UnavailableError

_ELECTION_WAIT_SECS = 10.0
_RETRY_SECS = 0.2


async def forward(nimbus: Candidate, name: str, request: bytes) -> bytes | None:
    """Return the leader's framed reply, or None if this Nimbus should answer the call itself."""
    problem = None
    try:
        async with asyncio.timeout(_ELECTION_WAIT_SECS):
            while True:
                await nimbus.until(lambda: nimbus.knows_leader)
                leader = nimbus.leader
                if nimbus.leads or name == "getLeader":
                    return None
                assert leader
                tls = client_tls(nimbus.context.settings)
                with suppress(OSError):
                    reader, writer = await dial(leader.host, leader.thrift_port, tls)
                    break
                problem = f"{leader} does not answer, and has not yet been replaced"
                await asyncio.sleep(_RETRY_SECS)
    except TimeoutError:
        raise UnavailableError(f"No Nimbus leads: {problem or nimbus.problem}") from None

    async def exchange() -> bytes:
        writer.write(len(request).to_bytes(4) + request)
        size = await reader.readexactly(4)
        return size + await reader.readexactly(int.from_bytes(size))

    async def watch() -> None:
        await nimbus.until(lambda: nimbus.leader != leader)
        writer.transport.abort()

    try:
        with closing(writer):
            async with running(watch()):
                return await exchange()
    except (OSError, EOFError):  # do not retry: the leader may already have carried out the call
        raise UnavailableError(f"Lost the leader {leader} in the middle of {name}") from None
