"""Nimbus's cluster port, on which supervisors report, and other Nimbuses share files."""

import asyncio
import logging
import time
from contextlib import suppress

from squall.cluster.background import running
from squall.cluster.channel import Channel
from squall.cluster.messages import (
    FileChunk,
    FileRequest,
    Heartbeat,
    Holding,
    Keep,
    SupervisorHello,
)
from squall.nimbus.election import Candidate
from squall.nimbus.supervisors import Member
from squall.stream.errors import SquallError

log = logging.getLogger(__name__)

Incoming = SupervisorHello | Heartbeat | FileRequest | Keep
_CHUNK_BYTES = 1 << 20
_TAKING_OFFICE_SECS = 5.0  # a supervisor may hear of a leader before that has loaded the state


async def serve_peer(
    nimbus: Candidate, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    channel: Channel[Incoming] = Channel(reader, writer, Incoming)
    with suppress(OSError, SquallError):
        while True:
            message = await channel.receive()
            if isinstance(message, SupervisorHello):
                await _serve_supervisor(nimbus, channel, message)
            elif isinstance(message, FileRequest):
                await _send_file(nimbus, channel, message.digest)
            elif isinstance(message, Keep):
                await _keep(nimbus, message)
                channel.send(Holding(nimbus.seat.vault.digests()))


async def _serve_supervisor(
    nimbus: Candidate, channel: Channel[Incoming], hello: SupervisorHello
) -> None:
    await asyncio.wait_for(nimbus.until(lambda: nimbus.leads), _TAKING_OFFICE_SECS)
    master = nimbus.master
    member = Member(hello, time.monotonic(), channel.send)
    master.supervisors.join(member)
    master.changed.set()
    who = f"{'A stand-in for supervisor' if hello.standing_in else 'Supervisor'} {hello.host}"
    log.info("%s has joined, with slots %s", who, list(hello.ports))

    async def hang_up_when_deposed() -> None:
        await nimbus.until(lambda: not nimbus.leads or nimbus.master is not master)
        channel.close()

    try:
        async with running(hang_up_when_deposed()):
            while True:
                async with asyncio.timeout(_longest_silence(nimbus)):
                    message = await channel.receive()
                member.heard_at = time.monotonic()
                for report in message.reports if isinstance(message, Heartbeat) else ():
                    master.record(report)
    except OSError as error:
        log.info("%s has gone: %s", who, str(error) or "it is silent")
        raise
    finally:
        member.send = None


def _longest_silence(nimbus: Candidate) -> float:
    """By then the host is lost anyway. A half-open connection would otherwise stay for ever."""
    return 2 * nimbus.seat.settings.supervisor_timeout + _TAKING_OFFICE_SECS


async def _send_file(nimbus: Candidate, channel: Channel[Incoming], digest: str) -> None:
    try:
        file = nimbus.seat.vault.path(digest).open("rb")
    except OSError as error:
        channel.send(FileChunk(b"", f"cannot read its copy of the file: {error.strerror}"))
        return
    with file:
        while data := file.read(_CHUNK_BYTES):
            channel.send(FileChunk(data))
            await channel.drain()
    channel.send(FileChunk(b""))


async def _keep(nimbus: Candidate, order: Keep) -> None:
    if order.leader != nimbus.leader:  # a deposed one would have us delete the newest files
        return
    vault = nimbus.seat.vault
    vault.keep_only(order.digests)
    for digest in order.digests - vault.digests():
        try:
            await vault.copy_from(order.leader, digest)
        except (OSError, SquallError) as error:
            log.warning("Cannot copy %s from the leader: %s", digest[:12], error)
