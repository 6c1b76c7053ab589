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
PROOF_VARIABLE = "SQUALL_HTTP_PROOF"  # what a caller shows under TLS: "token" or "certificate"
# gunicorn would take options from these, and they are meant for other programs.
_FOREIGN_VARIABLES = "GUNICORN_CMD_ARGS", "WEB_CONCURRENCY", "NOTIFY_SOCKET"
# Not the rest, among which is ZooKeeper's password.
_NEEDED = ("drpc.", "ui.", "nimbus.", "storm.local.hostname", "squall.")
_LAST_REPLIES_SECS = 0.2  # for it to pass on that the server is shutting down
_OPTIONS = {
    "worker-class": "squall.cluster.host.gunicorn_worker.GatedWorker",
    "asgi-loop": "asyncio",
    "asgi-lifespan": "off",
    "asgi-disconnect-grace-period": 0,
    "limit-request-line": 8190,  # its maximum
    "keep-alive": 60,
    "backlog": 4096,
    "log-level": "warning",
}


def served_settings() -> ClusterSettings:
    """For the app, under gunicorn."""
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
    """`on_demand` spares its memory and start-up until the first caller connects.

    If the app `checks_token`, TLS asks callers for no certificate.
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
        cwd="/",  # away from any gunicorn.conf.py
        env={name: value for name, value in os.environ.items() if name not in _FOREIGN_VARIABLES}
        | {CONF_VARIABLE: json.dumps({k: own[k] for k in own if k.startswith(_NEEDED)})}
        | {PROOF_VARIABLE: "token" if checks_token else "certificate"},
    )
    try:
        return await asyncio.shield(asyncio.to_thread(process.wait))
    except asyncio.CancelledError:
        await asyncio.sleep(_LAST_REPLIES_SECS)
        raise
    finally:
        os.close(lifeline)  # which kills its master and its worker
