"""gunicorn's ASGI worker, behind the gate."""

from functools import partial

from gunicorn.workers.gasgi import ASGIWorker

from squall.cluster.access import access_for
from squall.cluster.gunicorn_process import served_settings
from squall.cluster.tcp import BACKLOG, Gate


class GatedWorker(ASGIWorker):  # type: ignore[misc]
    """gunicorn has no hook that comes before it parses a request."""

    def run(self) -> None:
        access, create_server = access_for(served_settings()), self.loop.create_server
        self.loop.create_server = lambda factory, **options: create_server(
            partial(Gate, access, factory), **options | {"backlog": BACKLOG}
        )
        super().run()
