"""Starts the UI's web server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from squall.cluster.host.background import running
from squall.cluster.host.gunicorn_process import supervise_gunicorn
from squall.cluster.net.access import access_for, resolved
from squall.cluster.net.tcp import bind
from squall.cluster.settings.keys import ClusterSettings, Conf, parse


@asynccontextmanager
async def open_ui(conf: Conf, embedded: bool = False) -> AsyncIterator[str]:
    """Serve the UI for the length of the block, and yield its URL.

    An `embedded` UI belongs to `squall dev` or `squall run`, and may never get a visitor. So it
    takes a free port if the default one is in use, and starts gunicorn only on the first request.
    """
    conf = resolved(conf)
    settings = parse(ClusterSettings, conf)
    access = access_for(settings)
    if embedded:
        conf |= {"nimbus.host": access.local_address}
    or_any = embedded and conf.get("ui.port") is None
    with bind(access, settings.ui_port, "ui.port", or_any) as listener:
        has_token = bool(settings.ui_token)
        async with running(
            supervise_gunicorn("squall.ui.app:create()", listener, conf, embedded, has_token)
        ):
            yield f"{access.scheme}://{access.host}:{listener.getsockname()[1]}"
