"""Which supervisors there are, and which of their slots can be used."""

from collections.abc import Callable
from dataclasses import dataclass

from squall.cluster.messages import Desired, Message, SupervisorHello
from squall.cluster.state import Slot


@dataclass
class Member:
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
        self._members: dict[str, Member] = {}

    def join(self, member: Member) -> None:
        self._members[member.hello.id] = member

    def live(self, now: float) -> list[Member]:
        return [each for each in self._members.values() if now - each.heard_at < self._timeout]

    def offered(self, now: float) -> list[Slot]:
        return [slot for each in self.live(now) if each.send for slot in each.slots]

    def is_lost(self, slot: Slot, now: float) -> bool:
        member = self._members.get(slot.supervisor)
        if member is None:  # it gets the full timeout to find a Nimbus that has just started
            return now - self._since >= self._timeout
        return now - member.heard_at >= self._timeout or slot not in member.slots
