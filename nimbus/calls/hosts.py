"""The Thrift calls that take a host out of service, and put it back."""

from typing import Any

from squall.cluster.store.records import Drain
from squall.nimbus.election import Candidate
from squall.nimbus.master import Master
from squall.stream.errors import SquallError
from squall.thrift.idl import storm

_HOSTS_SHOWN = 10


class HostCalls:
    """Each takes a host's name as its supervisor advertises it, or that supervisor's id."""

    def __init__(self, nimbus: Candidate) -> None:
        self._nimbus = nimbus

    async def drainHost(self, host: str, wait_secs: int | None) -> None:
        master = self._nimbus.master
        async with master.writing():
            _names_of(master, host)
            await master.save_drain(Drain(host, wait_secs))

    async def undrainHost(self, host: str) -> None:
        master = self._nimbus.master
        async with master.writing():
            for name in _names_of(master, host) & master.drains.keys():
                await master.remove_drain(name)

    def getDrainedHosts(self) -> list[str]:
        return sorted(self._nimbus.master.drains)

    def getDrainStatus(self, host: str) -> Any:
        master = self._nimbus.master
        staying = [
            each
            for each in master.deployments.values()
            if any(host in (slot.supervisor, slot.host) for slot in each.slots)
        ]
        # A topology that is changing or ending may yet leave, whatever it lacks.
        stuck = [each for each in staying if not (each.changing or each.draining)]
        shortages = master.shortages if master.has_heard_supervisors else {}
        return storm.DrainStatus(
            is_drained=host in master.drains,
            topologies=sorted(each.name for each in staying),
            problems=[f"{e.name}: {shortages[e.id]}." for e in stuck if e.id in shortages],
            workers=sum(
                each.workers
                for each in master.supervisors.connected()
                if host in (each.hello.id, each.hello.host)
            ),
        )


def _names_of(master: Master, host: str) -> set[str]:
    """`host`, with the ids and the host's name of the supervisors that it stands for."""
    known = {(each.hello.id, each.hello.host) for each in master.supervisors.known()}
    known |= {(s.supervisor, s.host) for each in master.deployments.values() for s in each.slots}
    names = {name for pair in known if host in pair for name in pair}
    if not names and host not in master.drains:
        hosts = sorted({name for _, name in known})
        shown = ", ".join(hosts[:_HOSTS_SHOWN]) + ", ..." * (len(hosts) > _HOSTS_SHOWN)
        raise SquallError(
            f"No supervisor has the host or id {host}. The hosts are: {shown or 'none'}"
        )
    return names | {host}
