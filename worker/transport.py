"""Envelopes between the workers of one assignment, over nng."""

import logging
import socket
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import pynng

from squall.cluster.access import access_for
from squall.cluster.conf import parse_json_conf
from squall.cluster.messages import WorkerSpec
from squall.cluster.settings import ClusterSettings, parse
from squall.cluster.state import Deployment, Slot
from squall.stream.errors import SquallError
from squall.stream.exchange import Exchange
from squall.stream.link import ENVELOPE_SLACK_BYTES, Envelope, Link
from squall.worker.loop import Loop

log = logging.getLogger(__name__)

# nng waits a second by default, which would be most of a worker's start or recovery.
_RECONNECT_MIN_MS, _RECONNECT_MAX_MS = 10, 200
_MOST_READS = 64  # in one turn, so that children get theirs


class _Packet(msgspec.Struct, array_like=True):
    topology_id: str
    epoch: int
    sender: Slot
    envelope: Envelope | None  # none tells the receiver that this epoch has no place for it


class _Line:
    """A connection to one slot, which nng keeps dialling."""

    def __init__(self, slot: Slot, loop: Loop) -> None:
        self._loop = loop
        self._socket = pynng.Push0(
            reconnect_time_min=_RECONNECT_MIN_MS, reconnect_time_max=_RECONNECT_MAX_MS
        )
        self._socket.dial(f"tcp4://{slot}", block=False)
        self._writable: int = self._socket.send_fd  # readable when a send would succeed
        self._unsent: bytes | None = None

    def flush(self, produce: Callable[[], bytes | None]) -> None:
        """Send until nng is busy, or there is nothing more."""
        while data := self._unsent or produce():
            try:
                self._socket.send(data, block=False)
            except pynng.TryAgain:
                self._unsent = data
                break
            self._unsent = None
        self._loop.watch(self._writable, self._on_writable if self._unsent else None)

    def _on_writable(self, now: float) -> None:
        """Waking the loop is enough: every turn ends with a flush."""

    def close(self) -> None:
        self._loop.watch(self._writable, None)
        self._socket.close()


class Transport:
    def __init__(
        self,
        spec: WorkerSpec,
        exchange: Exchange,
        max_tuple_bytes: int,
        loop: Loop,
        on_replaced: Callable[[float], None],
    ) -> None:
        self._slot = spec.slot
        self._deployment = spec.deployment
        self._exchange = exchange
        self._loop = loop
        self._on_replaced = on_replaced
        self._workers: dict[Slot, int] = {}
        self._lines: dict[Slot, _Line] = {}
        self._silences: dict[Slot, int] = {}
        self._notices: dict[Slot, _Line] = {}  # to workers that have been replaced
        self._stale: set[Slot] = set()  # those heard since the last pulse
        self._decoder = msgspec.msgpack.Decoder(_Packet)
        self._access = access_for(parse(ClusterSettings, parse_json_conf(spec.cluster_conf)))
        # The default is no limit, and nng allocates whatever a header declares.
        self._socket = pynng.Pull0(recv_max_size=max_tuple_bytes + ENVELOPE_SLACK_BYTES)
        self._socket.add_pre_pipe_connect_cb(self._guard)
        address = f"{self._access.bind}:{spec.slot.port}"
        try:
            self._socket.listen(f"tcp4://{address}")
        except pynng.NNGException as error:
            raise SquallError(
                f"Cannot listen on {address} (supervisor.slots.ports): {error}"
            ) from None
        loop.watch(self._socket.recv_fd, self._on_readable)

    def _guard(self, pipe: Any) -> None:
        """On one of nng's threads. pynng would admit the peer if this raised an exception."""
        admitted = False
        try:
            admitted = self._access.admits(
                socket.inet_ntoa(struct.pack("=I", pipe.remote_address.addr))
            )
        finally:
            if not admitted:
                pipe.close()

    def connect(self, deployment: Deployment) -> None:
        """Dial the workers to which the exchange now has links."""
        for line in self._lines.values():
            line.close()
        self._deployment = deployment
        self._workers = {deployment.slots[index]: index for index in self._exchange.links}
        self._lines = {slot: _Line(slot, self._loop) for slot in self._workers}
        self._silences = dict.fromkeys(self._workers, 0)

    def _link(self, slot: Slot) -> Link:
        return self._exchange.links[self._workers[slot]]

    def flush(self) -> bool:
        """True if that has made room in an outbox."""
        made_room = False
        for slot, line in self._lines.items():
            link = self._link(slot)
            sent = link.sent
            line.flush(partial(self._poll, link))
            made_room |= link.sent != sent
        for line in self._notices.values():
            line.flush(lambda: None)
        return made_room

    def _poll(self, link: Link) -> bytes | None:
        envelope = link.poll()
        return None if envelope is None else self._pack(envelope)

    def _pack(self, envelope: Envelope | None) -> bytes:
        epoch = self._deployment.assignment.epoch
        return msgspec.msgpack.encode(_Packet(self._deployment.id, epoch, self._slot, envelope))

    def pulse(self) -> None:
        for slot, line in self._lines.items():
            # After a long partition, TCP would wait about as long again before it retried.
            if self._link(slot).silences > self._silences[slot]:
                self._silences[slot] = self._link(slot).silences
                line.close()
                self._lines[slot] = _Line(slot, self._loop)
        for line in self._notices.values():
            line.close()
        self._notices = {slot: _Line(slot, self._loop) for slot in self._stale}
        self._stale.clear()
        for line in self._notices.values():
            line.flush([None, self._pack(None)].pop)

    def _on_readable(self, now: float) -> None:
        for _ in range(_MOST_READS):
            try:
                packet = self._decoder.decode(self._socket.recv(block=False))
            except pynng.TryAgain:
                return
            except msgspec.DecodeError as error:
                log.warning("Ignored a message that is not from a worker: %s", error)
                continue
            if packet.topology_id == self._deployment.id:  # a port may have changed hands
                self._receive(packet, now)

    def _receive(self, packet: _Packet, now: float) -> None:
        epoch, worker = self._deployment.assignment.epoch, self._workers.get(packet.sender)
        if packet.envelope is None:
            if packet.epoch > epoch:
                self._on_replaced(now)
        elif worker is None:
            if packet.epoch < epoch:
                self._stale.add(packet.sender)
        elif packet.epoch == epoch:
            self._exchange.receive(worker, packet.envelope, now)
