"""Builds a DRPC server from its parts, and runs it."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NamedTuple

from squall.cluster.host.background import running
from squall.cluster.host.gunicorn_process import supervise_gunicorn
from squall.cluster.net.access import access_for, resolved
from squall.cluster.net.tcp import bind, listen
from squall.cluster.net.tls import client_tls
from squall.cluster.protocol.messages import Desired, DrpcHello
from squall.cluster.protocol.uplink import Uplink
from squall.cluster.settings.keys import ClusterSettings, Conf, parse
from squall.cluster.store.factory import open_store
from squall.cluster.store.records import Endpoint
from squall.drpc.broker import Broker
from squall.drpc.calls import DistributedRPC, DistributedRPCInvocations
from squall.drpc.workers import Invocations
from squall.thrift.idl import storm
from squall.thrift.server import ThriftServer

PORT_KEYS = "drpc.port", "drpc.invocations.port", "drpc.http.port"
_APP = "squall.drpc.http:App()"


class Ports(NamedTuple):
    thrift: int
    invocations: int
    http: int | None


async def _expire(broker: Broker) -> None:
    while True:
        await asyncio.sleep(broker.expire(time.monotonic()) - time.monotonic())


def _follow(broker: Broker, message: object) -> None:
    if isinstance(message, Desired) and message.drpc_functions is not None:
        broker.declare(message.drpc_functions)


@asynccontextmanager
async def open_drpc(conf: Conf, embedded: bool = False) -> AsyncIterator[Ports]:
    """Run a DRPC server during the block.

    An `embedded` server is part of a cluster that may never use it. So it falls back to a free port
    if a default port is taken, and starts gunicorn only when the first HTTP caller connects.
    """
    conf = resolved(conf)
    settings = parse(ClusterSettings, conf)
    access, broker = access_for(settings), Broker(settings)
    wanted = settings.drpc_port, settings.drpc_invocations_port, settings.drpc_http_port
    async with AsyncExitStack() as stack:
        sockets = {
            key: stack.enter_context(bind(access, port, key, embedded and conf.get(key) is None))
            for key, port in zip(PORT_KEYS, wanted, strict=True)
            if port > 0
        }
        bound = {key: sock.getsockname()[1] for key, sock in sockets.items()}
        ports = Ports(
            bound["drpc.port"], bound["drpc.invocations.port"], bound.get("drpc.http.port")
        )
        if ports.http:
            listener, has_token = sockets["drpc.http.port"], bool(settings.drpc_token)
            gunicorn = supervise_gunicorn(_APP, listener, conf | bound, embedded, has_token)
            await stack.enter_async_context(running(gunicorn))
        callers = ThriftServer(
            storm.DistributedRPC, [DistributedRPC(broker)], {}, settings.drpc_max_bytes
        )
        pollers = ThriftServer(
            storm.DistributedRPCInvocations,
            [DistributedRPCInvocations(broker)],
            {},
            settings.drpc_max_bytes,
        )
        invocations = partial(Invocations, broker, pollers.new_connection)
        await stack.enter_async_context(
            listen(callers.new_connection, access, sockets["drpc.port"], callers.new_connection)
        )
        await stack.enter_async_context(
            listen(invocations, access, sockets["drpc.invocations.port"], pollers.new_connection)
        )
        store, store_changed = await stack.enter_async_context(open_store(settings))
        hello = DrpcHello(Endpoint(access.host, ports.invocations), ports.thrift)
        uplink = Uplink(store, store_changed, hello, partial(_follow, broker), client_tls(settings))
        await stack.enter_async_context(running(_expire(broker), uplink.run()))
        stack.callback(broker.shut_down)
        yield ports
