"""Envelopes between the workers of one assignment, over nng."""

import logging
from collections.abc import Callable

import msgspec
import pynng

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
    sender: int
    envelope: Envelope


def _url(slot: Slot) -> str:
    return f"tcp://{slot}"


class _Peer:
    def __init__(self, slot: Slot, link: Link, loop: Loop) -> None:
        self.link = link
        self._loop = loop
        self._socket = pynng.Push0(
            reconnect_time_min=_RECONNECT_MIN_MS, reconnect_time_max=_RECONNECT_MAX_MS
        )
        self._socket.dial(_url(slot), block=False)
        self._writable: int = self._socket.send_fd  # readable when a send would succeed
        self._unsent: bytes | None = None

    def flush(self, pack: Callable[[Envelope], bytes]) -> bool:
        """Send until nng is busy. True if that has made room in an outbox."""
        sent_before = self.link.sent
        while self._unsent is None or self._try_send(self._unsent):
            envelope = self.link.poll()
            if envelope is None:
                break
            self._unsent = pack(envelope)
        self._loop.watch(self._writable, None if self._unsent is None else self._on_writable)
        return self.link.sent != sent_before

    def _try_send(self, data: bytes) -> bool:
        try:
            self._socket.send(data, block=False)
        except pynng.TryAgain:
            return False
        self._unsent = None
        return True

    def _on_writable(self, now: float) -> None:
        """Waking the loop is enough: every turn ends with a flush."""

    def close(self) -> None:
        self._loop.watch(self._writable, None)
        self._socket.close()


class Transport:
    def __init__(self, slot: Slot, exchange: Exchange, max_tuple_bytes: int, loop: Loop) -> None:
        self._exchange = exchange
        self._loop = loop
        self._peers: list[_Peer] = []
        self._sender = ("", 0, 0)
        self._decoder = msgspec.msgpack.Decoder(_Packet)
        # The default is no limit, and nng allocates whatever a header declares.
        self._socket = pynng.Pull0(recv_max_size=max_tuple_bytes + ENVELOPE_SLACK_BYTES)
        try:
            self._socket.listen(_url(slot))
        except pynng.NNGException as error:
            raise SquallError(
                f"Cannot listen on {slot} (supervisor.slots.ports): {error}"
            ) from None
        loop.watch(self._socket.recv_fd, self._on_readable)

    def connect(self, deployment: Deployment, me: int) -> None:
        """Dial the workers to which the exchange now has links."""
        for peer in self._peers:
            peer.close()
        workers = deployment.assignment.workers
        self._sender = (deployment.id, deployment.assignment.epoch, me)
        self._peers = [
            _Peer(workers[index].slot, link, self._loop)
            for index, link in self._exchange.links.items()
        ]

    def flush(self) -> bool:
        made_room = [peer.flush(self._pack) for peer in self._peers]
        return any(made_room)

    def _pack(self, envelope: Envelope) -> bytes:
        return msgspec.msgpack.encode(_Packet(*self._sender, envelope))

    def _on_readable(self, now: float) -> None:
        for _ in range(_MOST_READS):
            try:
                packet = self._decoder.decode(self._socket.recv(block=False))
            except pynng.TryAgain:
                return
            except msgspec.DecodeError as error:
                log.warning("Ignored a message that is not from a worker: %s", error)
                continue
            # A port may have changed hands while a worker of an earlier assignment still dials it.
            ours = (packet.topology_id, packet.epoch) == self._sender[:2]
            if ours and packet.sender in self._exchange.links:
                self._exchange.receive(packet.sender, packet.envelope, now)
