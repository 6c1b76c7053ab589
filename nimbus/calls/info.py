"""The Thrift calls that only read."""

import json
import time
from collections import defaultdict
from typing import Any

from squall.cluster.settings.conf import with_defaults
from squall.cluster.settings.masking import redact
from squall.cluster.store.records import Deployment
from squall.nimbus.election import Candidate
from squall.nimbus.views import pages, resources, summaries
from squall.nimbus.views.summaries import View
from squall.stream.errors import SquallError
from squall.thrift.idl import storm
from squall.thrift.topology import to_thrift


class InfoCalls:
    """Summaries, page infos and confs. The modules in `nimbus/views` build the replies."""

    def __init__(self, nimbus: Candidate) -> None:
        self._nimbus = nimbus
        self._tls = nimbus.context.settings.tls_dir is not None

    def _view(self, deployment: Deployment) -> View:
        return summaries.view_of(self._nimbus.master, deployment)

    def _by_id(self, topology_id: str) -> View:
        return self._view(self._nimbus.master.by_id(topology_id))

    def _by_name(self, name: str) -> View:
        return self._view(self._nimbus.master.by_name(name))

    def _all(self) -> list[View]:
        return [self._view(each) for each in self._nimbus.master.deployments.values()]

    def _supervisors(self) -> list[Any]:
        return summaries.supervisor_summaries(self._nimbus.master)

    def getLeader(self) -> Any:
        nimbus = self._nimbus
        leader = nimbus.context.address if nimbus.leads else nimbus.leader
        assert leader
        return summaries.nimbus_summary(leader, True, self._tls, time.time())

    def getClusterInfo(self) -> Any:
        leader, now = self.getLeader(), time.time()
        followers = [each for each in self._nimbus.nimbuses if each != self._nimbus.context.address]
        return storm.ClusterSummary(
            supervisors=self._supervisors(),
            nimbus_uptime_secs=leader.uptime_secs,
            topologies=self.getTopologySummaries(),
            nimbuses=[
                leader,
                *(summaries.nimbus_summary(each, False, self._tls, now) for each in followers),
            ],
        )

    def getTopologySummaries(self) -> list[Any]:
        return list(map(summaries.topology_summary, self._all()))

    def getTopologySummary(self, topology_id: str) -> Any:
        return summaries.topology_summary(self._by_id(topology_id))

    def getTopologySummaryByName(self, name: str) -> Any:
        return summaries.topology_summary(self._by_name(name))

    def getTopologyInfo(self, topology_id: str, options: Any = None) -> Any:
        return summaries.topology_info(self._by_id(topology_id), options)

    def getTopologyInfoByName(self, name: str, options: Any = None) -> Any:
        return summaries.topology_info(self._by_name(name), options)

    getTopologyInfoWithOpts = getTopologyInfo
    getTopologyInfoByNameWithOpts = getTopologyInfoByName

    def getChangeStatus(self, name: str) -> Any:
        deployment = self._nimbus.master.by_name(name)
        stats, assignment = self._nimbus.master.stats[deployment.id], deployment.assignment
        ready = stats.ready_tasks(assignment)
        starting = {e.component for e in deployment.program.executors if set(e.tasks) - ready}
        return storm.ChangeStatus(
            deployment.changing,
            deployment.rollback_reason,
            sorted(starting),
            stats.crash(assignment),
        )

    def getTopologyPageInfo(self, topology_id: str, window: str | None, system: bool) -> Any:
        return pages.topology_page(self._by_id(topology_id), window, system)

    def getComponentPageInfo(
        self, topology_id: str, component: str, window: str | None, system: bool
    ) -> Any:
        return pages.component_page(self._by_id(topology_id), component, window, system)

    def getSupervisorPageInfo(self, supervisor_id: str | None, host: str | None, _: bool) -> Any:
        if not (supervisor_id or host):
            raise SquallError("Give a supervisor's id or its host")
        chosen = [
            each
            for each in self._supervisors()
            if (each.supervisor_id == supervisor_id if supervisor_id else each.host == host)
        ]
        ids = {each.supervisor_id for each in chosen}
        workers = [worker for view in self._all() for worker in pages.worker_summaries(view)]
        return storm.SupervisorPageInfo(chosen, [w for w in workers if w.supervisor_id in ids])

    def getOwnerResourceSummaries(self, owner: str | None) -> list[Any]:
        owned: dict[str, list[Any]] = defaultdict(list, {owner: []} if owner else {})
        for summary in self.getTopologySummaries():
            if not owner or summary.owner == owner:
                owned[summary.owner].append(summary)
        return [
            storm.OwnerResourceSummary(
                owner=name,
                total_topologies=len(topologies),
                total_executors=sum(each.num_executors for each in topologies),
                total_workers=sum(each.num_workers for each in topologies),
                total_tasks=sum(each.num_tasks for each in topologies),
                **resources.of_owner(self._nimbus.master.by_id(each.id) for each in topologies),
            )
            for name, topologies in owned.items()
        ]

    def getTopologyHistory(self, user: str | None) -> Any:
        """Squall has no users, so every caller sees every topology."""
        master = self._nimbus.master
        ids = [*master.deployments, *(each.id for each in reversed(master.history))]
        return storm.TopologyHistoryInfo(list(dict.fromkeys(ids)))

    def getNimbusConf(self) -> str:
        return json.dumps(redact(with_defaults(self._nimbus.context.conf)))

    def getTopologyConf(self, topology_id: str) -> str:
        return summaries.shown_conf(self._by_id(topology_id).deployment.program)

    def getUserTopology(self, topology_id: str) -> Any:
        return to_thrift(summaries.shown_topology(self._by_id(topology_id).deployment.program))

    getTopology = getUserTopology  # Squall adds no system components
