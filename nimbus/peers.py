"""Nimbus's cluster port, which serves supervisors, DRPC servers and other Nimbuses.

A message says what its connection is for. Any Nimbus serves files and logs. Only the leader accepts
a hello from a supervisor or a DRPC server, and it closes those connections when its term ends, so
that the daemons look for the new leader.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from squall.cluster.host.background import running, within
from squall.cluster.protocol.channel import Channel
from squall.cluster.protocol.logs import read_reply
from squall.cluster.protocol.messages import (
    Built,
    DrpcHello,
    FileChunk,
    FileRequest,
    Heartbeat,
    Holding,
    JavaReply,
    Keep,
    LogReply,
    LogRequest,
    SupervisorHello,
)
from squall.nimbus.election import Candidate
from squall.nimbus.master import Master
from squall.nimbus.supervisors import Registration
from squall.stream.errors import SquallError

log = logging.getLogger(__name__)

Incoming = (
    SupervisorHello
    | DrpcHello
    | Heartbeat
    | FileRequest
    | Keep
    | LogRequest
    | LogReply
    | JavaReply
    | Built
)
_CHUNK_BYTES = 1 << 20
_LOADING_SECS = 5.0  # a supervisor may connect to a new leader that is still loading the state


async def serve_peer(
    nimbus: Candidate, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    channel: Channel[Incoming] = Channel(reader, writer, Incoming)
    timeout = nimbus.context.settings.stall_secs  # the first message should come at once
    with suppress(OSError, SquallError):
        while True:
            message = await within(timeout, channel.receive())
            timeout = _longest_silence(nimbus)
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


async def _wait_for_master(nimbus: Candidate) -> Master:
    await within(_LOADING_SECS, nimbus.until(lambda: nimbus.leads))
    return nimbus.master


async def _receive_heartbeats(
    nimbus: Candidate,
    channel: Channel[Incoming],
    who: str,
    on_heartbeat: Callable[[Heartbeat], None],
    on_built: Callable[[Built], None] = lambda _: None,
) -> None:
    """Receive until the connection or this term ends, and then raise `OSError`."""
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
                    master.supervisor_logs.on_reply(message)
                elif isinstance(message, JavaReply):
                    master.java_checks.on_reply(message)
                elif isinstance(message, Built):
                    on_built(message)
    except OSError as error:
        log.info("%s has gone: %s", who, str(error) or "it is silent")
        raise


async def _serve_supervisor(
    nimbus: Candidate, channel: Channel[Incoming], hello: SupervisorHello
) -> None:
    master = await _wait_for_master(nimbus)
    registration = Registration(hello, time.monotonic(), channel.send)
    master.supervisors.join(registration)

    def on_heartbeat(heartbeat: Heartbeat) -> None:
        registration.heard_at = time.monotonic()
        if heartbeat.is_stopping and not registration.is_stopping:
            master.changed.set()
        registration.workers, registration.is_stopping = heartbeat.workers, heartbeat.is_stopping
        for report in heartbeat.reports:
            master.record(report)

    def on_built(built: Built) -> None:
        registration.builds[built.topology_id] = built
        master.changed.set()

    role = "A proxy for supervisor" if hello.is_proxy else "Supervisor"
    try:
        await _receive_heartbeats(
            nimbus, channel, f"{role} {hello.host} {list(hello.ports)}", on_heartbeat, on_built
        )
    finally:
        registration.send = None


async def _serve_drpc(nimbus: Candidate, channel: Channel[Incoming], hello: DrpcHello) -> None:
    master = await _wait_for_master(nimbus)
    master.drpc_servers.append(hello)
    master.drpc_links[channel.send] = None
    try:
        await _receive_heartbeats(
            nimbus, channel, "DRPC server {}:{}".format(*hello.invocations), lambda _: None
        )
    finally:
        master.drpc_servers.remove(hello)
        del master.drpc_links[channel.send]


def _longest_silence(nimbus: Candidate) -> float:
    """When to close a half-open connection. By then its host already counts as lost."""
    return 2 * nimbus.context.settings.supervisor_timeout + _LOADING_SECS


async def _send_file(nimbus: Candidate, channel: Channel[Incoming], digest: str) -> None:
    try:
        file = nimbus.context.blob_files.path(digest).open("rb")
    except OSError as error:
        channel.send(FileChunk(b"", f"cannot read its copy of the file: {error.strerror}"))
        return
    with file:
        while data := file.read(_CHUNK_BYTES):
            channel.send(FileChunk(data))
            await channel.drain()
    channel.send(FileChunk(b""))


async def _keep(nimbus: Candidate, request: Keep) -> Holding:
    blob_files = nimbus.context.blob_files
    try:
        # A deposed leader's list would make us delete the newest files.
        if request.leader == nimbus.leader:
            blob_files.keep_only(request.digests, time.time())
            for digest in request.digests - blob_files.digests():
                # The leader failed to send it, and will ask again.
                with suppress(ConnectionError, TimeoutError, SquallError):
                    await blob_files.copy_from(request.leader, digest)
        return Holding(blob_files.digests())
    except OSError as error:
        return Holding(frozenset(), str(error))
