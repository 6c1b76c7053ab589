"""The address that this host listens on, and who may connect. Every listener uses this.

Whoever can connect can run code. So a daemon listens beyond loopback only if it has a list of
trusted networks, or mutual TLS. If it has both, a peer must pass both checks.
"""

import logging
import socket
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from pathlib import Path

from squall.cluster.settings.conf import with_paths
from squall.cluster.settings.keys import (
    LOOPBACK,
    ClusterSettings,
    Conf,
    SettingError,
    is_loopback,
    parse,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    """This host's address, and the rules and limits for incoming connections."""

    host: str  # the address that is advertised to others
    networks: tuple[IPv4Network, ...]
    tls: Path | None
    max_connections: int
    idle_secs: float
    stall_secs: float

    @property
    def bind(self) -> str:
        """The address to bind.

        Beyond loopback this is every interface, because `host` may be a name or a router's address.
        """
        if not is_loopback(self.host):
            return "0.0.0.0"
        return self.host if self.host[0].isdigit() else LOOPBACK

    @property
    def local_address(self) -> str:
        """The address at which this host reaches its own listeners."""
        if self.tls:
            return self.host  # the only name that its certificate is sure to contain
        return self.bind if is_loopback(self.bind) else LOOPBACK

    @property
    def scheme(self) -> str:
        return "https" if self.tls else "http"

    def admits(self, peer: str) -> bool:
        """Whether the peer's address is allowed. Its certificate, if any, is checked later."""
        if self.tls and not self.networks:
            return True
        try:
            address = IPv4Address(peer)
        except ValueError:
            return False
        if address.is_loopback or any(address in network for network in self.networks):
            return True
        log_refusal(peer, "it is not in squall.trusted.networks")
        return False


# The cache logs each address and reason once, so that unknown peers cannot fill the log.
@lru_cache(maxsize=1024)
def log_refusal(peer: str, reason: str) -> None:
    log.warning("Turned away %s: %s", peer, reason)


def access_for(settings: ClusterSettings) -> Access:
    try:
        networks = tuple(IPv4Network(each.strip(), False) for each in settings.trusted_networks)
    except ValueError as error:
        raise SettingError(f"squall.trusted.networks: {error}") from None
    limits = settings.max_connections, settings.idle_secs, settings.stall_secs
    return Access(_own_host(settings, networks), networks, settings.tls_path, *limits)


def _own_host(settings: ClusterSettings, networks: tuple[IPv4Network, ...]) -> str:
    if settings.tls_path:
        # Imported here, so that a cluster without TLS does not load OpenSSL.
        from squall.cluster.net.tls import certified_host

        return certified_host(settings.tls_path, settings.hostname or None)
    if settings.hostname and (networks or is_loopback(settings.hostname)):
        return settings.hostname
    others = [host for host, _ in [*settings.zookeepers, *settings.seeds]] + [
        *settings.drpc_servers
    ]
    remote = [host for host in [settings.hostname, *others] if host and not is_loopback(host)]
    if remote and not networks:
        raise SettingError(_refusal(remote[0]))
    if not networks or (not remote and all(each.is_loopback for each in networks)):
        return LOOPBACK
    for own in _own_interfaces():
        if any(own.ip in network for network in networks):
            return str(own.ip)
    raise SettingError(
        "This host has no address in squall.trusted.networks. "
        "Add its network, or set storm.local.hostname to the address that others reach it by."
    )


def _own_interfaces() -> list[IPv4Interface]:
    import psutil  # imported here, because workers are given their address and never need it

    found = [
        IPv4Interface(f"{each.address}/{each.netmask}")
        for addresses in psutil.net_if_addrs().values()
        for each in addresses
        if each.family == socket.AF_INET
    ]
    return [each for each in found if not each.is_loopback]


def _refusal(remote: str) -> str:
    own = ", ".join(f'"{each.network}"' for each in _own_interfaces()[:1]) or '"10.0.0.0/24"'
    return (
        f"The conf names {remote}, so this cluster spans hosts, and whoever can connect to it can "
        "run code. Name the networks of its hosts and clients in storm.yaml, for example:\n\n"
        f"    squall.trusted.networks: [{own}]\n\n"
        "Or make certificates with `squall certs`, and name this host's:\n\n"
        "    squall.tls.dir: /etc/squall/tls\n\n"
        "Or keep this host to itself:\n\n"
        f'    storm.local.hostname: "{LOOPBACK}"'
    )


def resolved(conf: Conf) -> Conf:
    """`conf` with this host's address and absolute folders filled in, for child processes."""
    host = access_for(parse(ClusterSettings, conf)).host
    return with_paths(conf) | {"storm.local.hostname": host}
