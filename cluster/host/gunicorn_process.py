"""Keeps gunicorn serving an ASGI app on a socket that a daemon has bound."""

import asyncio
import json
import logging
import os
import socket
import sys
import time

from squall.cluster.host.processes import describe_exit, start_tethered
from squall.cluster.settings.keys import ClusterSettings, Conf, parse
from squall.stream.backoff import Backoff

log = logging.getLogger(__name__)

CONF_VARIABLE = "SQUALL_HTTP_CONF"
# How a caller authenticates under TLS: "token" or "certificate".
PROOF_VARIABLE = "SQUALL_HTTP_PROOF"
# gunicorn would read options from these, but whoever set them meant another program.
_IGNORED_VARIABLES = "GUNICORN_CMD_ARGS", "WEB_CONCURRENCY", "NOTIFY_SOCKET"
# gunicorn gets only these keys of the conf. The others include ZooKeeper's password.
_PASSED_PREFIXES = ("drpc.", "ui.", "nimbus.", "storm.local.hostname", "squall.")
# Time for gunicorn to tell waiting callers that the server is shutting down.
_LAST_REPLIES_SECS = 0.2
_OPTIONS = {
    "worker-class": "squall.cluster.host.gunicorn_worker.GatedWorker",
    "asgi-loop": "asyncio",
    "asgi-lifespan": "off",
    "asgi-disconnect-grace-period": 0,
    "limit-request-line": 8190,  # the most that gunicorn allows
    "keep-alive": 60,
    "backlog": 4096,
    "log-level": "warning",
}


def served_settings() -> ClusterSettings:
    """The daemon's settings, as seen by the app inside the gunicorn process."""
    return parse(ClusterSettings, json.loads(os.environ[CONF_VARIABLE]))


async def _until_readable(descriptor: int) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(descriptor)


async def supervise_gunicorn(
    app: str, listener: socket.socket, conf: Conf, on_demand: bool, checks_token: bool
) -> None:
    """Run gunicorn, and restart it whenever it exits.

    With `on_demand`, gunicorn starts only when the first caller connects, which saves memory. If
    the app `checks_token`, TLS does not ask callers for a certificate.
    """
    if on_demand:
        await _until_readable(listener.fileno())
    backoff = Backoff()
    while True:
        started_at = time.monotonic()
        status = await _run_once(app, listener, conf, checks_token)
        log.warning("gunicorn %s. Restarting it.", describe_exit(status))
        await asyncio.sleep(backoff.after_death(time.monotonic() - started_at))


async def _run_once(app: str, listener: socket.socket, conf: Conf, checks_token: bool) -> int:
    options = [f"--{name}={value}" for name, value in _OPTIONS.items()]
    command = [sys.executable, "-P", "-m", "gunicorn", *options, "--no-control-socket"]
    own = {key: conf[key] for key in ClusterSettings.__struct_encode_fields__ if key in conf}
    process, lifeline = start_tethered(
        [*command, f"--bind=fd://{listener.fileno()}", app],
        pass_fds=[listener.fileno()],
        cwd="/",  # so that gunicorn does not load a stray gunicorn.conf.py
        env={name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
        | {CONF_VARIABLE: json.dumps({k: own[k] for k in own if k.startswith(_PASSED_PREFIXES)})}
        | {PROOF_VARIABLE: "token" if checks_token else "certificate"},
    )
    try:
        return await asyncio.shield(asyncio.to_thread(process.wait))
    except asyncio.CancelledError:
        await asyncio.sleep(_LAST_REPLIES_SECS)
        raise
    finally:
        os.close(lifeline)  # this kills gunicorn's master and worker
