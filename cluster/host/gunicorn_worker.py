"""gunicorn's ASGI worker, with the same admission checks as every other listener."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from gunicorn.workers.gasgi import ASGIWorker

from squall.cluster.host.gunicorn_process import PROOF_VARIABLE, served_settings
from squall.cluster.net.access import access_for
from squall.cluster.net.gate import Gate
from squall.cluster.net.http_gate import FirstRequest
from squall.cluster.net.tcp import BACKLOG
from squall.cluster.net.tls import server_context


class GatedWorker(ASGIWorker):  # type: ignore[misc]
    """Puts a `Gate` in front of gunicorn's server.

    gunicorn has no hook that runs before it parses a request, and does not limit connections.
    """

    def run(self) -> None:
        access, create_server = access_for(served_settings()), self.loop.create_server
        mutual = os.environ[PROOF_VARIABLE] != "token"
        tls = server_context(access.tls, mutual) if access.tls else None

        def create_gated(factory: Callable[[], asyncio.Protocol], **options: Any) -> Any:
            first = partial(FirstRequest, factory, access.stall_secs)
            gate = Gate(access, first, tls, refuser=first)
            return create_server(gate.new_connection, **options | {"backlog": BACKLOG})

        self.loop.create_server = create_gated
        super().run()
