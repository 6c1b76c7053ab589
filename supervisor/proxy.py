"""Reports to Nimbus for one worker while its supervisor is dead or hung.

Without it, Nimbus would count the slot as lost and move a healthy worker's executors. The worker
starts it as `python -m squall.supervisor.proxy FD`. It relays reports and changes, and stops a
worker that is hung or no longer assigned, but it never launches one. It exits when the worker
closes the connection.
"""

import asyncio
import logging
import os
import signal
import socket
import sys
from contextlib import suppress

from msgspec.structs import replace

from squall.cluster.host.background import running
from squall.cluster.host.processes import LOG_FORMAT
from squall.cluster.net.tls import client_tls
from squall.cluster.protocol.channel import Channel
from squall.cluster.protocol.messages import Desired, Report, SupervisorHello, WorkerHello
from squall.cluster.protocol.uplink import FromNimbus, Uplink
from squall.cluster.settings.conf import layered, parse_json_conf
from squall.cluster.settings.keys import ClusterSettings, TopologySettings, parse
from squall.cluster.store.factory import open_store
from squall.supervisor.plan import Update, plan
from squall.supervisor.process import FromWorker, receive_from_worker

log = logging.getLogger(__name__)


async def proxy(connection: socket.socket) -> None:
    streams = await asyncio.open_unix_connection(sock=connection)
    worker: Channel[FromWorker] = Channel(*streams, FromWorker)
    greeting = await worker.receive()
    assert isinstance(greeting, WorkerHello) and greeting.spec
    spec, slot = greeting.spec, greeting.spec.slot

    def on_message(message: FromNimbus) -> None:
        nonlocal spec
        if not isinstance(message, Desired):
            return
        desired = {}
        for each in message.deployments:
            if slot in each.slots:
                taps = message.taps.get(each.id, frozenset())
                desired[slot.port] = replace(
                    spec, deployment=each, drpc_servers=message.drpc_servers, taps=taps
                )
        for action in plan(desired, {slot.port: spec}):
            if isinstance(action, Update):
                spec = action.spec
                worker.send(spec)
            else:
                log.info("This worker is no longer assigned")
                os.kill(greeting.pid, signal.SIGTERM)

    hello = SupervisorHello(slot.supervisor, slot.host, (slot.port,), 0.0, is_proxy=True)
    settings = parse(ClusterSettings, parse_json_conf(spec.cluster_conf))
    conf = layered(spec.cluster_conf, spec.deployment.program.json_conf)
    silence_allowed = parse(TopologySettings, conf).worker_timeout
    async with open_store(settings) as (store, store_changed):
        uplink = Uplink(store, store_changed, hello, on_message, client_tls(settings))
        async with running(uplink.run()):
            while True:
                try:
                    message = await receive_from_worker(worker, silence_allowed, lambda: None)
                except TimeoutError:
                    log.warning("The worker is hung. Killing it, so that its executors can move.")
                    os.kill(greeting.pid, signal.SIGKILL)
                    return
                if isinstance(message, Report):
                    uplink.report(message)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format=LOG_FORMAT)
    with suppress(ConnectionError):
        asyncio.run(proxy(socket.socket(fileno=int(sys.argv[1]))))
