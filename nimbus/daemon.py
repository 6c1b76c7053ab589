"""Builds a Nimbus from its parts, and runs it."""

import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from squall.cluster.host.background import running
from squall.cluster.host.files import claim, private_dir
from squall.cluster.net.access import access_for, resolved
from squall.cluster.net.tcp import bind, listen, listen_to_streams
from squall.cluster.net.tls import client_tls
from squall.cluster.settings.keys import ClusterSettings, Conf, parse
from squall.cluster.store.factory import open_store
from squall.cluster.store.records import NimbusAddress
from squall.nimbus.calls import blobs as blob_calls
from squall.nimbus.calls import topologies as topology_calls
from squall.nimbus.calls.control import ControlCalls
from squall.nimbus.calls.forwarding import forward
from squall.nimbus.calls.hosts import HostCalls
from squall.nimbus.calls.info import InfoCalls
from squall.nimbus.calls.questions import QuestionCalls
from squall.nimbus.election import Candidate
from squall.nimbus.files.blob_files import BlobFiles
from squall.nimbus.files.uploads import Uploads
from squall.nimbus.master import NimbusContext
from squall.nimbus.peers import serve_peer
from squall.thrift.idl import storm
from squall.thrift.server import ThriftServer


@asynccontextmanager
async def open_nimbus(conf: Conf) -> AsyncIterator[Candidate]:
    """Run Nimbus during the block. The block begins once this or another Nimbus leads."""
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
        blob_files = BlobFiles(folder, client_tls(settings))
        nimbus = Candidate(NimbusContext(conf, settings, address, store, blob_files), store_changed)
        uploads = Uploads(folder / "inbox", settings)
        thrift = ThriftServer(
            storm.Squall,
            [
                topology_calls.TopologyCalls(nimbus, uploads),
                blob_calls.BlobCalls(nimbus, uploads),
                ControlCalls(nimbus),
                HostCalls(nimbus),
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
        await stack.enter_async_context(running(nimbus.run(), uploads.remove_expired()))
        await nimbus.until(lambda: nimbus.knows_leader)
        yield nimbus
