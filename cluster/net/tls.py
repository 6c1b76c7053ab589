"""Mutual TLS from the files of one folder, which `squall certs` makes.

Each context trusts only the cluster's certificate authority. The process's default context is left
alone, so other connections are not affected.
"""

import ssl
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NoReturn

from squall.cluster.settings.keys import ClusterSettings, SettingError

AUTHORITY, CERTIFICATE, KEY = "ca.pem", "cert.pem", "key.pem"
_HANDSHAKE_TURNS = 3


def _context(folder: Path, protocol: int) -> ssl.SSLContext:
    def no_password() -> NoReturn:  # otherwise OpenSSL would prompt on the terminal
        raise SettingError(f"squall.tls.dir: {folder / KEY} must not have a password")

    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        for name in AUTHORITY, CERTIFICATE, KEY:
            (folder / name).open().close()  # ssl's own error does not name the missing file
        context.load_verify_locations(folder / AUTHORITY)
        context.load_cert_chain(folder / CERTIFICATE, folder / KEY, no_password)
    except ssl.SSLError as error:
        files = f"{AUTHORITY}, {CERTIFICATE} and {KEY}"
        raise SettingError(f"squall.tls.dir: cannot use {files} in {folder}: {error}") from None
    except OSError as error:
        raise SettingError(f"squall.tls.dir: {error.filename}: {error.strerror}") from None
    return context


@cache
def client_context(folder: Path) -> ssl.SSLContext:
    return _context(folder, ssl.PROTOCOL_TLS_CLIENT)


def server_context(folder: Path, mutual: bool = True) -> ssl.SSLContext:
    context = _context(folder, ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
    context.num_tickets = 0  # a resumed TLS session could outlive its certificate
    context.options |= ssl.OP_NO_TICKET
    return context


def client_tls(settings: ClusterSettings) -> ssl.SSLContext | None:
    """The context for connecting to the cluster, or None if the cluster has no TLS."""
    return client_context(settings.tls_path) if settings.tls_path else None


def reason(error: BaseException) -> str:
    """Why a connection or its handshake has failed."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"TLS: {error.verify_message.rstrip('.')}"
    if isinstance(error, ssl.SSLError):
        return f"TLS: {error.reason or 'the peer hung up'}".lower().replace("tls", "TLS", 1)
    return getattr(error, "strerror", None) or str(error) or "no answer"


@cache
def certified_host(folder: Path, host: str | None) -> str:
    """Check this host's certificate. Return `host`, or else the certificate's first name.

    The check is a handshake with ourselves, in memory. So a bad certificate stops the daemon at
    start-up, instead of failing each peer later.
    """
    context = _context(folder, ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = host is not None
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(down, up, server_hostname=host)
    server = server_context(folder).wrap_bio(up, down, server_side=True)
    try:
        for side in [client, server] * _HANDSHAKE_TURNS:
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLError as error:
        raise SettingError(
            f"squall.tls.dir: {folder / CERTIFICATE} will not do for this host ({reason(error)}). "
            f"Make one with `squall certs FOLDER --host {host or 'NAME'}`."
        ) from None
    names = (client.getpeercert() or {}).get("subjectAltName", ())
    hosts = [str(each[1]) for each in names if each[0] in ("DNS", "IP Address")]
    usable = [each for each in hosts if not {"*", ":"} & set(each)]  # no wildcard, and no IPv6
    if not (host or usable):
        raise SettingError(f"Set storm.local.hostname: {folder / CERTIFICATE} names no one host")
    return host or usable[0]
