"""Learns which topologies a Java main class submits, without submitting them.

The class runs against a Nimbus that only records. That Nimbus looks like an empty cluster, and
throws uploads away.
"""

import asyncio
import logging
import socket
import sys
import time
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

from squall.cluster.host.java.jvm import ONLY_ERRORS
from squall.cluster.host.processes import describe_exit
from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.keys import LOOPBACK, Conf
from squall.projects.flux.reader import Definition
from squall.projects.java.client import ADDRESS_KEYS, Main, redirected_command, running_tethered
from squall.stream.errors import SquallError
from squall.thrift.idl import STORM_VERSION, storm
from squall.thrift.server import ThriftServer
from squall.thrift.topology import from_thrift

_MOST_FRAME_BYTES = 64 << 20
_POLL_SECS = 0.05
# Many main classes go on to watch their topology. One is stopped this long after its last submit.
_AFTER_SUBMIT_SECS = 5.0
_CLUSTER_PREFIXES = "squall.tls.", "nimbus.thrift.", "drpc."

log = logging.getLogger(__name__)


class Submission(NamedTuple):
    name: str
    conf: Conf
    topology: Any  # Thrift's StormTopology

    def as_definition(self) -> Definition:
        return Definition(self.name, self.conf, from_thrift(self.topology), [], self.topology)


class _Recorder:
    """The Thrift calls that StormSubmitter makes, named as they are in the IDL."""

    def __init__(self, port: int) -> None:
        self.submissions: list[Submission] = []
        self.submitted_at = inf
        self._port = port

    def getLeader(self) -> Any:
        return storm.NimbusSummary(LOOPBACK, self._port, 0, True, STORM_VERSION)

    def getClusterInfo(self) -> Any:
        return storm.ClusterSummary([], 0, [], [self.getLeader()])

    def getTopologySummaries(self) -> list[Any]:
        return []

    def isTopologyNameAllowed(self, name: str) -> bool:
        return True

    def killTopology(self, name: str, options: Any = None) -> None:
        raise storm.NotAliveException(f"{name} is not alive")

    killTopologyWithOpts = killTopology

    def getBlobMeta(self, key: str) -> Any:
        """Every blob seems to exist, so that no dependency is uploaded."""
        return storm.ReadableBlobMeta(storm.SettableBlobMeta([]), 0)

    def beginFileUpload(self) -> str:
        return "nowhere"

    def uploadChunk(self, location: str, chunk: bytes = b"") -> None:
        pass

    finishFileUpload = uploadChunk

    def submitTopology(
        self, name: str, location: str, conf: str, topology: Any, options: Any = None
    ) -> None:
        self.submissions.append(Submission(name, parse_json_conf(conf), topology))
        self.submitted_at = time.monotonic()

    submitTopologyWithOpts = submitTopology


def record(main: Main, conf: Conf, overrides: Conf) -> list[Submission]:
    """Run the main class. What it prints goes to stderr."""
    return asyncio.run(_record(main, conf, overrides))


async def _record(main: Main, conf: Conf, overrides: Conf) -> list[Submission]:
    listener = socket.create_server((LOOPBACK, 0))
    port = listener.getsockname()[1]
    recorder = _Recorder(port)
    thrift = ThriftServer(storm.Squall, [recorder], {}, _MOST_FRAME_BYTES)
    # DRPC calls come here too, and fail, instead of reaching a live topology.
    here = {"nimbus.thrift.port": port, "drpc.servers": [LOOPBACK], "drpc.port": port}
    # Storm's log would tell of an upload and a submit that are not real.
    main = replace(main, jvm_options=[ONLY_ERRORS, *main.jvm_options])
    conf, options = _without_cluster(conf) | here, _without_cluster(overrides)
    async with await asyncio.get_running_loop().create_server(thrift.new_connection, sock=listener):
        with (
            redirected_command(main, conf, options, 0) as command,
            running_tethered(command, sys.stderr) as process,
        ):
            while process.poll() is None:
                if time.monotonic() > recorder.submitted_at + _AFTER_SUBMIT_SECS:
                    log.info("Stopped %s, which went on after its submit.", main.name)
                    break
                await asyncio.sleep(_POLL_SECS)
    if not recorder.submissions:
        raise SquallError(f"{main.name} {describe_exit(process.returncode)}, and submitted nothing")
    return [each._replace(conf=each.conf | overrides) for each in recorder.submissions]


def _without_cluster(conf: Conf) -> Conf:
    return {
        key: value
        for key, value in conf.items()
        if key not in ADDRESS_KEYS and not key.startswith(_CLUSTER_PREFIXES)
    }
