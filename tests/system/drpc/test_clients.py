"""Squall's Python clients, where applications put them."""

import asyncio
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from functions import function
from squall.drpc import AsyncDRPCClient, DRPCClient

FORKING = """
import multiprocessing, sys
from squall.drpc import DRPCClient, DRPCError

client = DRPCClient(port=int(sys.argv[1]), timeout=30)
client.execute("f", "leaves a connection idle")

def call(text):
    return client.execute("f", text)

with multiprocessing.get_context("fork").Pool(4) as pool:
    print(pool.map(call, map(str, range(400)), chunksize=10) == [f"{n}!" for n in range(400)])
    try:
        pool.apply_async(call, ["fail"]).get(30)
    except DRPCError as error:
        print(error.type.name, error)
"""


def test_forked_processes_get_their_own_answers_and_errors(cluster, submit):
    submit(**function())
    command = [sys.executable, "-c", FORKING, str(cluster.conf["drpc.port"])]
    assert subprocess.check_output(command, text=True, timeout=120).splitlines() == [
        "True",
        "FAILED_REQUEST Request failed: bolt [work] failed it",
    ]


def test_a_silent_host_leaves_time_for_the_next(cluster, submit):
    submit(**function())
    port = cluster.conf["drpc.port"]
    with DRPCClient(port=port) as client:
        client.execute("f", "the topology is up")

    async def call():
        async with AsyncDRPCClient(["127.0.0.2", "127.0.0.1"], port, timeout=3) as client:
            return await client.execute("f", "x")

    # With its backlog full, a listener ignores new connections, as a host that is down does.
    with socket.create_server(("127.0.0.2", port), backlog=0) as silent, ExitStack() as stack:
        stack.enter_context(socket.create_connection(silent.getsockname()))
        assert asyncio.run(call()) == "x!"


def test_the_timeout_covers_a_reply_that_trickles():
    def trickle():
        with server.accept()[0] as caller, suppress(OSError):
            for byte in (1000).to_bytes(4) + bytes(100):
                caller.send(bytes([byte]))
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        pool.submit(trickle)
        with pytest.raises(TimeoutError):
            DRPCClient(port=server.getsockname()[1], timeout=0.3).execute("f")


def test_arguments_that_are_not_a_string_are_refused_before_any_call(ports):
    with pytest.raises(TypeError, match="are str, not dict"):
        DRPCClient(port=ports.reserve()).execute("f", {"a": 1})
