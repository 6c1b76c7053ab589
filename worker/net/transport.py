"""Envelopes between the workers of one topology, over nng."""

import hmac
import socket
import struct
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import pynng

from squall.cluster.net.access import access_for, log_refusal
from squall.cluster.net.frames import UNDECODABLE
from squall.cluster.protocol.messages import WorkerSpec
from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.keys import LOOPBACK, ClusterSettings, is_loopback, parse
from squall.cluster.store.records import Deployment, Slot
from squall.stream.errors import SquallError
from squall.stream.exchange import Exchange
from squall.stream.link import ENVELOPE_SLACK_BYTES, SILENCE_SECS, Envelope, Link
from squall.worker.loop import Loop
from squall.worker.net import sweeper

# nng waits a second by default, which would be most of a worker's start or recovery.
_RECONNECT_MIN_MS, _RECONNECT_MAX_MS = 10, 200
_MAX_READS = 64  # in one turn, so that the children are not starved
_SWEEP_PULSES = 5
_SPARE_CONNECTIONS = 256  # beyond one for each worker of the topology


class _Packet(msgspec.Struct, array_like=True):
    proof: bytes
    epoch: int
    sender: Slot
    envelope: Envelope | None  # none tells the receiver that this epoch no longer includes it


def _proof(deployment: Deployment, receiver: Slot) -> bytes:
    """Shows that a packet is from this topology. It differs by receiver, so none can reuse it."""
    text = f"{deployment.id} {receiver}".encode(errors="surrogatepass")
    return hmac.digest(deployment.secret.encode(), text, "sha256")[:16]


@cache  # and so kept alive: a socket holds only a pointer to it
def _tls_config(folder: Path, peer: str | None) -> Any:
    """The TLS settings for dialling `peer`, or for listening if that is None."""
    from squall.cluster.net.tls import AUTHORITY, CERTIFICATE, KEY

    config = pynng.TLSConfig
    try:
        authority, certificate, key = (
            (folder / name).read_text("utf-8-sig") for name in (AUTHORITY, CERTIFICATE, KEY)
        )
        return config(
            config.MODE_CLIENT if peer else config.MODE_SERVER,
            server_name=peer,
            ca_string=authority,
            own_cert_string=certificate,
            own_key_string=key,
            auth_mode=config.AUTH_MODE_REQUIRED,  # a listener's default is to ask for nothing
        )
    except (OSError, ValueError, pynng.NNGException) as error:
        raise SquallError(f"squall.tls.dir: cannot use {folder}: {error}") from None


def _open(kind: Any, max_bytes: int, tls: Path | None, peer: str | None = None) -> Any:
    """By default nng allocates whatever a header declares, even on a socket that only sends."""
    sock = kind(recv_max_size=max_bytes, tls_config=tls and _tls_config(tls, peer))
    if sock.recv_max_size != max_bytes:  # pynng drops the error
        raise SquallError(f"nng does not take a limit of {max_bytes:,} bytes")
    return sock


def _url(address: object, tls: Path | None) -> str:
    """On a host that is offline, nng cannot resolve even 127.0.0.1 if it is told to take IPv4."""
    host, _, port = str(address).rpartition(":")
    if is_loopback(host):
        address = f"{host if host[0].isdigit() else LOOPBACK}:{port}"
    return f"{'tls+' if tls else ''}tcp{'' if is_loopback(host) else 4}://{address}"


class _Peer:
    """A connection to one slot, which nng keeps dialling."""

    def __init__(self, slot: Slot, deployment: Deployment, tls: Path | None, loop: Loop) -> None:
        self.proof = _proof(deployment, slot)
        self._loop = loop
        self._socket = _open(pynng.Push0, 1, tls, slot.host)
        self._socket.reconnect_time_min = _RECONNECT_MIN_MS
        self._socket.reconnect_time_max = _RECONNECT_MAX_MS
        self._socket.dial(_url(slot, tls), block=False)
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
        self._peers: dict[Slot, _Peer] = {}
        self._silences: dict[Slot, int] = {}
        self._notices: dict[Slot, _Peer] = {}  # to workers that have been replaced
        self._stale: set[Slot] = set()  # those heard since the last pulse
        self._decoder = msgspec.msgpack.Decoder(_Packet)
        self._access = access_for(parse(ClusterSettings, parse_json_conf(spec.cluster_conf)))
        self._proof = _proof(spec.deployment, spec.slot)
        self._pulses = count(1)
        self._socket = _open(pynng.Pull0, max_tuple_bytes + ENVELOPE_SLACK_BYTES, self._access.tls)
        self._socket.add_pre_pipe_connect_cb(self._guard)
        address = f"{self._access.bind}:{spec.slot.port}"
        try:
            self._socket.listen(_url(address, self._access.tls))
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
        except pynng.NNGException:
            pass  # it has hung up already, and has no address
        finally:
            if not admitted:
                pipe.close()

    def connect(self, deployment: Deployment) -> None:
        """Dial the workers to which the exchange now has links.

        The connections to those that stay are kept, because closing one drops what it holds.
        """
        self._deployment = deployment
        self._workers = {deployment.slots[index]: index for index in self._exchange.links}
        for slot in self._peers.keys() - self._workers.keys():
            self._peers.pop(slot).close()
        self._peers = {slot: self._peers.get(slot) or self._dial(slot) for slot in self._workers}
        self._silences = {slot: self._silences.get(slot, 0) for slot in self._workers}

    def _dial(self, slot: Slot) -> _Peer:
        return _Peer(slot, self._deployment, self._access.tls, self._loop)

    def _link(self, slot: Slot) -> Link:
        return self._exchange.links[self._workers[slot]]

    def flush(self, now: float) -> bool:
        """Send what the links have waiting. Return True if that has made room in an outbox."""
        made_room = False
        for slot, peer in self._peers.items():
            link = self._link(slot)
            sent = link.sent
            peer.flush(partial(self._poll, peer, link, now))
            made_room |= link.sent != sent
        for peer in self._notices.values():
            peer.flush(lambda: None)
        return made_room

    def _poll(self, peer: _Peer, link: Link, now: float) -> bytes | None:
        envelope = link.poll(now)
        return None if envelope is None else self._pack(peer, envelope)

    def _pack(self, peer: _Peer, envelope: Envelope | None) -> bytes:
        epoch = self._deployment.assignment.epoch
        return msgspec.msgpack.encode(_Packet(peer.proof, epoch, self._slot, envelope))

    def pulse(self) -> None:
        for slot, peer in self._peers.items():
            # After a long partition, TCP would wait about as long again before it retried.
            if self._link(slot).silences > self._silences[slot]:
                self._silences[slot] = self._link(slot).silences
                peer.close()
                self._peers[slot] = self._dial(slot)
        for peer in self._notices.values():
            peer.close()
        self._notices = {slot: self._dial(slot) for slot in self._stale}
        self._stale.clear()
        for peer in self._notices.values():
            peer.flush([None, self._pack(peer, None)].pop)
        if next(self._pulses) % _SWEEP_PULSES == 0:
            most = len(self._peers) + _SPARE_CONNECTIONS
            sweeper.sweep(self._slot.port, most, max(self._access.stall_secs, SILENCE_SECS))

    def _on_readable(self, now: float) -> None:
        for _ in range(_MAX_READS):
            try:
                packet = self._decoder.decode(self._socket.recv(block=False))
            except pynng.TryAgain:
                return
            except UNDECODABLE:
                packet = None
            if packet and hmac.compare_digest(packet.proof, self._proof):
                self._receive(packet, now)
            else:  # which is no fault if the port has just changed hands
                log_refusal("a message", "it is not from a worker of this topology")

    def _receive(self, packet: _Packet, now: float) -> None:
        epoch, worker = self._deployment.assignment.epoch, self._workers.get(packet.sender)
        if packet.envelope is None:
            if packet.epoch > epoch:
                self._on_replaced(now)
        elif worker is None:
            if packet.epoch < epoch:
                self._stale.add(packet.sender)
        else:
            self._exchange.receive(worker, packet.envelope, now, packet.epoch)
