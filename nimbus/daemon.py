"""Puts Nimbus together, and serves its supervisors."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from squall.cluster.background import running
from squall.cluster.channel import Channel
from squall.cluster.files import claim, private_dir
from squall.cluster.listener import listen
from squall.cluster.messages import CodeChunk, CodeRequest, Heartbeat, SupervisorHello
from squall.cluster.settings import LOOPBACK, ClusterSettings, Conf, parse, with_paths
from squall.cluster.state import NimbusAddress
from squall.cluster.store import open_store
from squall.nimbus.master import Master
from squall.nimbus.service import EXCEPTIONS, NimbusService
from squall.nimbus.supervisors import Member
from squall.thrift.idl import storm
from squall.thrift.server import ThriftServer

log = logging.getLogger(__name__)

FromSupervisor = SupervisorHello | Heartbeat | CodeRequest


@asynccontextmanager
async def open_nimbus(conf: Conf) -> AsyncIterator[Master]:
    """Nimbus runs for as long as the block does."""
    settings = parse(ClusterSettings, conf)
    store = open_store(settings)
    folder = settings.local_path / "nimbus"
    with claim(folder, "Nimbus"):
        private_dir(settings.log_path)  # streamparse points its components' logs there
        master = Master(with_paths(conf), store, folder)
        async with listen(partial(_serve_supervisor, master), 0) as supervisor_port:
            address = NimbusAddress(LOOPBACK, settings.nimbus_port, supervisor_port, time.time())
            service = NimbusService(master, address)
            thrift = ThriftServer(storm.Nimbus, service, EXCEPTIONS, settings.max_frame_bytes)
            async with (
                listen(thrift.serve, settings.nimbus_port, "nimbus.thrift.port"),
                running(master.run()),
            ):
                store.publish_leader(address)
                yield master


async def _serve_supervisor(
    master: Master, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    channel: Channel[FromSupervisor] = Channel(reader, writer, FromSupervisor)
    member = None
    try:
        while True:
            message = await channel.receive()
            now = time.monotonic()
            if isinstance(message, SupervisorHello):
                member = Member(message, now, channel.send)
                master.supervisors.join(member)
                master.changed.set()
                log.info("Supervisor %s has joined with %d slots", message.id, len(message.ports))
            elif member is None:
                return
            elif isinstance(message, Heartbeat):
                for report in message.reports:
                    master.record(report)
            else:
                channel.send(_read_code(master, message))
                await channel.drain()
            member.heard_at = now
    except ConnectionError as error:
        if member:
            log.info("Supervisor %s has gone: %s", member.hello.id, error)
    finally:
        if member:
            member.send = None


def _read_code(master: Master, request: CodeRequest) -> CodeChunk:
    try:
        return CodeChunk(master.code.read(request.code, request.offset))
    except (OSError, ValueError) as error:
        return CodeChunk(b"", f"Nimbus cannot read it: {error}")
