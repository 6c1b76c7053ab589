"""Puts Nimbus together."""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from squall.cluster.access import access_for
from squall.cluster.background import running
from squall.cluster.conf import resolved
from squall.cluster.files import claim, private_dir
from squall.cluster.settings import ClusterSettings, Conf, parse
from squall.cluster.state import NimbusAddress
from squall.cluster.stores import open_store
from squall.cluster.tcp import bind, listen, listen_to_streams
from squall.cluster.tls import dialling
from squall.nimbus import blob_calls, topology_calls
from squall.nimbus.control_calls import ControlCalls
from squall.nimbus.election import Candidate
from squall.nimbus.forwarding import forward
from squall.nimbus.inbox import Inbox
from squall.nimbus.info_calls import InfoCalls
from squall.nimbus.master import Seat
from squall.nimbus.peers import serve_peer
from squall.nimbus.question_calls import QuestionCalls
from squall.nimbus.vault import Vault
from squall.thrift.idl import storm
from squall.thrift.server import ThriftServer


@asynccontextmanager
async def open_nimbus(conf: Conf) -> AsyncIterator[Candidate]:
    """Nimbus runs for as long as the block does, which begins once some Nimbus leads."""
    conf = resolved(conf)
    settings = parse(ClusterSettings, conf)
    access, folder = access_for(settings), settings.local_path / "nimbus"
    async with AsyncExitStack() as stack:
        stack.enter_context(claim(folder, "Nimbus"))
        private_dir(settings.log_path)  # streamparse points its components' logs there
        store, store_changed = await stack.enter_async_context(open_store(settings))
        peers = stack.enter_context(bind(access, 0, "a free port"))
        clients = stack.enter_context(bind(access, settings.nimbus_port, "nimbus.thrift.port"))
        address = NimbusAddress(
            access.host, settings.nimbus_port, peers.getsockname()[1], time.time()
        )
        vault = Vault(folder, dialling(settings))
        nimbus = Candidate(Seat(conf, settings, address, store, vault), store_changed)
        inbox = Inbox(folder / "inbox", settings)
        thrift = ThriftServer(
            storm.Squall,
            [
                topology_calls.TopologyCalls(nimbus, inbox),
                blob_calls.BlobCalls(nimbus, inbox),
                ControlCalls(nimbus),
                InfoCalls(nimbus),
                QuestionCalls(nimbus),
            ],
            topology_calls.EXCEPTIONS | blob_calls.EXCEPTIONS,
            settings.max_frame_bytes,
            partial(forward, nimbus),
        )
        await stack.enter_async_context(
            listen_to_streams(partial(serve_peer, nimbus), access, peers)
        )
        await stack.enter_async_context(
            listen(thrift.new_connection, access, clients, thrift.new_connection)
        )
        await stack.enter_async_context(running(nimbus.run(), inbox.keep_tidy()))
        await nimbus.until(lambda: nimbus.knows_leader)
        yield nimbus
