"""Nimbus's cluster port, on which supervisors report, and other Nimbuses share files."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from squall.cluster.host.background import running, within
from squall.cluster.protocol.channel import Channel
from squall.cluster.protocol.logs import read_reply
from squall.cluster.protocol.messages import (
    Desired,
    DrpcHello,
    FileChunk,
    FileRequest,
    Heartbeat,
    Holding,
    Keep,
    LogReply,
    LogRequest,
    SupervisorHello,
)
from squall.nimbus.election import Candidate
from squall.nimbus.master import Master
from squall.nimbus.supervisors import Member
from squall.stream.errors import SquallError

log = logging.getLogger(__name__)

Incoming = SupervisorHello | DrpcHello | Heartbeat | FileRequest | Keep | LogRequest | LogReply
_CHUNK_BYTES = 1 << 20
_TAKING_OFFICE_SECS = 5.0  # a supervisor may hear of a leader before that has loaded the state


async def serve_peer(
    nimbus: Candidate, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    channel: Channel[Incoming] = Channel(reader, writer, Incoming)
    patience = nimbus.context.settings.stall_secs  # whoever connects has something to say
    with suppress(OSError, SquallError):
        while True:
            message = await within(patience, channel.receive())
            patience = _longest_silence(nimbus)
            if isinstance(message, SupervisorHello):
                await _serve_supervisor(nimbus, channel, message)
            elif isinstance(message, DrpcHello):
                await _serve_drpc(nimbus, channel, message)
            elif isinstance(message, FileRequest):
                await _send_file(nimbus, channel, message.digest)
            elif isinstance(message, Keep):
                channel.send(await _keep(nimbus, message))
            elif isinstance(message, LogRequest):
                own = nimbus.context.settings.log_path, nimbus.context.address.host
                channel.send(await asyncio.to_thread(read_reply, message, *own))


async def _take_office(nimbus: Candidate) -> Master:
    await within(_TAKING_OFFICE_SECS, nimbus.until(lambda: nimbus.leads))
    return nimbus.master


async def _hear(
    nimbus: Candidate,
    channel: Channel[Incoming],
    who: str,
    on_heartbeat: Callable[[Heartbeat], None],
) -> None:
    """Until the connection or this term ends, which raises `OSError`."""
    master = nimbus.master
    master.changed.set()
    log.info("%s has joined", who)

    async def hang_up_when_deposed() -> None:
        await nimbus.until(lambda: not nimbus.leads or nimbus.master is not master)
        channel.close()

    try:
        async with running(hang_up_when_deposed()):
            while True:
                message = await within(_longest_silence(nimbus), channel.receive())
                if isinstance(message, Heartbeat):
                    on_heartbeat(message)
                elif isinstance(message, LogReply):
                    master.log_relay.on_reply(message)
    except OSError as error:
        log.info("%s has gone: %s", who, str(error) or "it is silent")
        raise


async def _serve_supervisor(
    nimbus: Candidate, channel: Channel[Incoming], hello: SupervisorHello
) -> None:
    master = await _take_office(nimbus)
    member = Member(hello, time.monotonic(), channel.send)
    master.supervisors.join(member)

    def on_heartbeat(heartbeat: Heartbeat) -> None:
        member.heard_at = time.monotonic()
        for report in heartbeat.reports:
            master.record(report)

    role = "A proxy for supervisor" if hello.is_proxy else "Supervisor"
    try:
        await _hear(nimbus, channel, f"{role} {hello.host} {list(hello.ports)}", on_heartbeat)
    finally:
        member.send = None


async def _serve_drpc(nimbus: Candidate, channel: Channel[Incoming], hello: DrpcHello) -> None:
    master = await _take_office(nimbus)
    master.drpc_servers.append(hello)
    channel.send(Desired(()))  # by way of an answer
    try:
        await _hear(nimbus, channel, "DRPC server {}:{}".format(*hello.invocations), lambda _: None)
    finally:
        master.drpc_servers.remove(hello)


def _longest_silence(nimbus: Candidate) -> float:
    """By then the host is lost anyway. A half-open connection would otherwise stay for ever."""
    return 2 * nimbus.context.settings.supervisor_timeout + _TAKING_OFFICE_SECS


async def _send_file(nimbus: Candidate, channel: Channel[Incoming], digest: str) -> None:
    try:
        file = nimbus.context.vault.path(digest).open("rb")
    except OSError as error:
        channel.send(FileChunk(b"", f"cannot read its copy of the file: {error.strerror}"))
        return
    with file:
        while data := file.read(_CHUNK_BYTES):
            channel.send(FileChunk(data))
            await channel.drain()
    channel.send(FileChunk(b""))


async def _keep(nimbus: Candidate, order: Keep) -> Holding:
    vault = nimbus.context.vault
    try:
        if order.leader == nimbus.leader:  # a deposed one would have us delete the newest files
            vault.keep_only(order.digests, time.time())
            for digest in order.digests - vault.digests():
                with suppress(ConnectionError, TimeoutError, SquallError):  # the leader's trouble
                    await vault.copy_from(order.leader, digest)
        return Holding(vault.digests())
    except OSError as error:
        return Holding(frozenset(), str(error))
