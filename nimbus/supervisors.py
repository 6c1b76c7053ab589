"""Which supervisors there are, and which of their slots can be used."""

from collections.abc import Callable
from dataclasses import dataclass

from squall.cluster.net.frames import Message
from squall.cluster.protocol.messages import Desired, SupervisorHello
from squall.cluster.store.records import Slot


@dataclass(eq=False)
class Member:
    """A supervisor, or the proxy that speaks for one of its workers while it is away."""

    hello: SupervisorHello
    heard_at: float
    send: Callable[[Message], None] | None  # None while it is not connected
    told: Desired | None = None

    @property
    def slots(self) -> list[Slot]:
        return [Slot(self.hello.id, self.hello.host, port) for port in self.hello.ports]


class Supervisors:
    def __init__(self, timeout: float, now: float) -> None:
        self._timeout = timeout
        self._since = now
        self._members: dict[str | Slot, Member] = {}  # by id, or a proxy by its slot

    def join(self, member: Member) -> None:
        self._members[member.slots[0] if member.hello.is_proxy else member.hello.id] = member

    def start_afresh(self, now: float) -> None:
        """Silence says nothing about others for a time in which Nimbus was not listening."""
        self._since = now

    def _is_live(self, member: Member, now: float) -> bool:
        return now - max(member.heard_at, self._since) < self._timeout

    def live(self, now: float) -> list[Member]:
        members = self._members.values()
        return [each for each in members if not each.hello.is_proxy and self._is_live(each, now)]

    def connected(self) -> list[Member]:
        return [each for each in self._members.values() if each.send]

    def offered(self, now: float) -> set[Slot]:
        return {slot for each in self.live(now) if each.send for slot in each.slots}

    def is_lost(self, slot: Slot, now: float) -> bool:
        supervisor, proxy = self._members.get(slot.supervisor), self._members.get(slot)
        if supervisor and self._is_live(supervisor, now):
            return slot.host != supervisor.hello.host or slot.port not in supervisor.hello.ports
        return now - self._since >= self._timeout and not (proxy and self._is_live(proxy, now))

    def send(self, supervisor: str, message: Message) -> bool:
        member = self._members.get(supervisor)
        if member and member.send:
            member.send(message)
        return bool(member and member.send)
