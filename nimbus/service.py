"""Storm's Nimbus service: one method for each Thrift call, named as it is there."""

import json
import time
from typing import Any

import psutil

from squall.cluster.settings import parse_json_conf, redact, with_defaults
from squall.cluster.state import Deployment, NimbusAddress
from squall.nimbus import lifecycle, summaries
from squall.nimbus.master import AlreadyAliveError, Master, NotAliveError
from squall.nimbus.submission import is_valid_name
from squall.stream.errors import InvalidTopologyError
from squall.thrift.idl import storm
from squall.thrift.topology import from_thrift, to_thrift

EXCEPTIONS: dict[type[Exception], Any] = {
    NotAliveError: storm.NotAliveException,
    AlreadyAliveError: storm.AlreadyAliveException,
    InvalidTopologyError: storm.InvalidTopologyException,
}


class NimbusService:
    def __init__(self, master: Master, address: NimbusAddress) -> None:
        self._master = master
        self._address = address
        self._owner = psutil.Process().username()  # as on a Storm without authentication

    def beginFileUpload(self) -> str:
        return self._master.inbox.begin(time.monotonic())

    def uploadChunk(self, location: str, chunk: bytes) -> None:
        self._master.inbox.append(location, chunk, time.monotonic())

    def finishFileUpload(self, location: str) -> None:
        self._master.inbox.finish(location, time.monotonic())

    async def submitTopology(self, name: str, location: str, conf: str, topology: Any) -> None:
        await self.submitTopologyWithOpts(name, location, conf, topology, None)

    async def submitTopologyWithOpts(
        self, name: str, location: str, conf: str, topology: Any, options: Any
    ) -> None:
        active = not options or options.initial_status != storm.TopologyInitialStatus.INACTIVE
        await self._master.submit(name, location, conf, from_thrift(topology), active, self._owner)

    def isTopologyNameAllowed(self, name: str) -> bool:
        return is_valid_name(name) and not self._master.find(name)

    async def killTopology(self, name: str) -> None:
        await self.killTopologyWithOpts(name, None)

    async def killTopologyWithOpts(self, name: str, options: Any) -> None:
        wait_secs = options.wait_secs if options else None
        await self._master.change(name, lambda each: lifecycle.kill(each, wait_secs, time.time()))

    async def activate(self, name: str) -> None:
        await self._master.change(name, lambda each: lifecycle.set_active(each, True))

    async def deactivate(self, name: str) -> None:
        await self._master.change(name, lambda each: lifecycle.set_active(each, False))

    def getLeader(self) -> Any:
        return summaries.nimbus_summary(self._address, time.time())

    def getClusterInfo(self) -> Any:
        members = self._master.supervisors.live(time.monotonic())
        deployments = list(self._master.deployments.values())
        return summaries.cluster_summary(self._address, members, deployments, time.time())

    def getTopologySummaries(self) -> list[Any]:
        now = time.time()
        return [summaries.topology_summary(each, now) for each in self._master.deployments.values()]

    def getTopologySummary(self, topology_id: str) -> Any:
        return summaries.topology_summary(self._master.by_id(topology_id), time.time())

    def getTopologySummaryByName(self, name: str) -> Any:
        return summaries.topology_summary(self._master.by_name(name), time.time())

    def getTopologyInfo(self, topology_id: str) -> Any:
        return self._info(self._master.by_id(topology_id), None)

    def getTopologyInfoWithOpts(self, topology_id: str, options: Any) -> Any:
        return self._info(self._master.by_id(topology_id), options)

    def getTopologyInfoByName(self, name: str) -> Any:
        return self._info(self._master.by_name(name), None)

    def getTopologyInfoByNameWithOpts(self, name: str, options: Any) -> Any:
        return self._info(self._master.by_name(name), options)

    def _info(self, deployment: Deployment, options: Any) -> Any:
        stats = self._master.stats[deployment.id]
        return summaries.topology_info(deployment, stats, options, time.time())

    def getNimbusConf(self) -> str:
        return json.dumps(redact(with_defaults(self._master.conf)))

    def getTopologyConf(self, topology_id: str) -> str:
        return json.dumps(redact(parse_json_conf(self._master.by_id(topology_id).json_conf)))

    def getUserTopology(self, topology_id: str) -> Any:
        topology = to_thrift(self._master.by_id(topology_id).topology)
        for component in [*topology.spouts.values(), *topology.bolts.values()]:
            common = component.common
            common.json_conf = json.dumps(redact(parse_json_conf(common.json_conf)))
        return topology

    getTopology = getUserTopology  # Squall adds no system components
