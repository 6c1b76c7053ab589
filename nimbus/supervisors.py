"""Which supervisors there are, and which of their slots can be used.

A slot is offered for new workers only while its supervisor is connected. It is lost, and its
executors move, only when both the supervisor and the worker's proxy have been silent for the whole
timeout, or when the supervisor returns without that slot, or when it has said that it is stopping
and then goes. In between, its worker is left alone.
Silence counts only from when this Nimbus began to listen.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from squall.cluster.net.frames import Message
from squall.cluster.protocol.messages import Built, Desired, SupervisorHello
from squall.cluster.protocol.questions import AbsentSupervisor
from squall.cluster.store.records import Slot

_SILENT_SECS = 5.0  # heartbeats come every second
_ABSENCE_SHOWN_SECS = 3600.0  # so that hosts which were retired do not fill the pages


@dataclass(eq=False)
class Registration:
    """A supervisor that has joined, or the proxy of a worker whose supervisor is down."""

    hello: SupervisorHello
    heard_at: float
    send: Callable[[Message], None] | None  # None while it is not connected
    last_desired: Desired | None = None
    builds: dict[str, Built] = field(default_factory=dict)  # the latest, by topology id
    workers: int = 0  # these two are from its latest heartbeat
    is_stopping: bool = False

    @property
    def has_left(self) -> bool:
        return self.is_stopping and self.send is None

    @property
    def slots(self) -> list[Slot]:
        return [Slot(self.hello.id, self.hello.host, port) for port in self.hello.ports]


class Supervisors:
    """The supervisors and proxies that have joined during this term."""

    def __init__(self, timeout: float, now: float) -> None:
        self._timeout = timeout
        self._since = now
        # A supervisor by its id, and a proxy by its slot.
        self._registrations: dict[str | Slot, Registration] = {}

    def join(self, registration: Registration) -> None:
        self._registrations[
            registration.slots[0] if registration.hello.is_proxy else registration.hello.id
        ] = registration

    def reset_timeouts(self, now: float) -> None:
        """Call after Nimbus was paused, as it could not have heard heartbeats in that time."""
        self._since = now

    def _is_live(self, registration: Registration, now: float) -> bool:
        return now - max(registration.heard_at, self._since) < self._timeout

    def known(self) -> list[Registration]:
        """Every supervisor that has joined, whether or not it is still there."""
        return [each for each in self._registrations.values() if not each.hello.is_proxy]

    def live(self, now: float) -> list[Registration]:
        return [each for each in self.known() if self._is_live(each, now) and not each.has_left]

    def absent(self, now: float) -> list[AbsentSupervisor]:
        """Those that have lately disconnected or gone silent, even if they are still live.

        One that has drained itself is not missed. In a container it comes back with another id.
        """
        return [
            AbsentSupervisor(each.hello.id, each.hello.host, each.send is not None, secs)
            for each in self.known()
            if (secs := now - each.heard_at) < _ABSENCE_SHOWN_SECS
            and (each.send is None or secs > _SILENT_SECS)
            and not each.has_left
        ]

    def connected(self) -> list[Registration]:
        return [each for each in self._registrations.values() if each.send]

    def offered(self, now: float) -> set[Slot]:
        return {slot for each in self.live(now) if each.send for slot in each.slots}

    def builds(self, now: float) -> dict[str, dict[str, Built]]:
        """What each supervisor that can now build an update has built, by its id."""
        builders = (each for each in self.live(now) if each.send and each.hello.builds_updates)
        return {each.hello.id: each.builds for each in builders}

    def is_lost(self, slot: Slot, now: float) -> bool:
        supervisor, proxy = self._registrations.get(slot.supervisor), self._registrations.get(slot)
        if supervisor and supervisor.has_left:
            return True
        if supervisor and self._is_live(supervisor, now):
            return slot.host != supervisor.hello.host or slot.port not in supervisor.hello.ports
        return now - self._since >= self._timeout and not (proxy and self._is_live(proxy, now))

    def send(self, supervisor: str, message: Message) -> bool:
        registration = self._registrations.get(supervisor)
        if registration and registration.send:
            registration.send(message)
        return bool(registration and registration.send)
