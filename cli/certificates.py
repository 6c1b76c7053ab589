"""Creates a cluster's certificate authority, and issues certificates to hosts and clients.

An existing authority is never replaced, because every certificate that it has signed would stop
working. Each host and client gets one folder with all that it needs. Files are readable only by
their owner, and are replaced atomically.
"""

import os
import secrets
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from squall.cluster.host.files import private_dir
from squall.cluster.net.tls import AUTHORITY, CERTIFICATE, KEY
from squall.cluster.settings.keys import LOOPBACK
from squall.stream.errors import SquallError

AUTHORITY_KEY = "ca-key.pem"
_AUTHORITY_DAYS = 3650
_CLOCK_SLACK = timedelta(days=1)  # for hosts whose clocks are behind
_LONGEST_COMMON_NAME = 64
_USAGES = (
    "digital_signature content_commitment key_encipherment data_encipherment key_agreement "
    "key_cert_sign crl_sign encipher_only decipher_only"
)


@dataclass(frozen=True)
class Identity:
    """A private key and its certificate."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @property
    def key_pem(self) -> bytes:
        plain = serialization.NoEncryption()
        return self.key.private_bytes(Encoding.PEM, serialization.PrivateFormat.PKCS8, plain)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)


def _issue(
    name: str, days: int, issuer: Identity | None, *extensions: x509.ExtensionType
) -> Identity:
    """Create a key and a certificate. Without an `issuer`, it is a self-signed authority.

    The curve is P-256, because OpenSSL, Java and nng all support it.
    """
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:_LONGEST_COMMON_NAME])])
    signer, end = issuer.key if issuer else key, now + timedelta(days)
    allowed = ["digital_signature"] if issuer else ["key_cert_sign", "crl_sign"]
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SLACK)
        .not_valid_after(min(end, issuer.certificate.not_valid_after_utc) if issuer else end)
        .add_extension(x509.BasicConstraints(not issuer, None if issuer else 0), critical=True)
        .add_extension(x509.KeyUsage(*(each in allowed for each in _USAGES.split())), critical=True)
    )
    for each in (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        *extensions,
    ):
        builder = builder.add_extension(each, critical=False)
    return Identity(key, builder.sign(signer, hashes.SHA256()))


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        # A temporary file is created readable only by its owner.
        with tempfile.NamedTemporaryFile(dir=private_dir(folder), delete=False) as draft:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(folder / name)


def open_authority(folder: Path) -> Identity:
    """Load the authority in `folder`, or create one if the folder has none."""
    certificate_path, key_path = folder / AUTHORITY, folder / AUTHORITY_KEY
    if not (certificate_path.exists() or key_path.exists()):
        made = _issue(f"Squall authority {secrets.token_hex(4)}", _AUTHORITY_DAYS, None)
        _write(folder, {AUTHORITY_KEY: made.key_pem, AUTHORITY: made.certificate_pem})
        return made
    try:
        key = serialization.load_pem_private_key(key_path.read_bytes(), None)
        certificate = x509.load_pem_x509_certificate(certificate_path.read_bytes())
    except (ValueError, TypeError):
        key = None
    if (
        not isinstance(key, ec.EllipticCurvePrivateKey)
        or key.public_key() != certificate.public_key()
    ):
        raise SquallError(f"{certificate_path} and {key_path} are not from `squall certs`")
    if certificate.not_valid_after_utc < datetime.now(UTC):
        raise SquallError(f"The authority in {folder} has expired. Start again in a new folder.")
    return Identity(key, certificate)


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(IPv4Address(name))
    except ValueError:
        return x509.DNSName(name)


def _write_identity(folder: Path, authority: Identity, own: Identity) -> None:
    files = {AUTHORITY: authority.certificate_pem, CERTIFICATE: own.certificate_pem}
    _write(folder, files | {KEY: own.key_pem})


def issue_host(authority: Identity, folder: Path, names: list[str], days: int) -> Identity:
    """The certificate also names loopback, which commands on the host itself connect to."""
    every = map(_general_name, dict.fromkeys([*names, "localhost", LOOPBACK]))
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    extensions = x509.SubjectAlternativeName(every), x509.ExtendedKeyUsage(uses)
    host = _issue(names[0], days, authority, *extensions)
    _write_identity(folder, authority, host)
    return host


def issue_client(authority: Identity, folder: Path, name: str, days: int, port: int) -> Identity:
    """Also write PKCS#12 files for Java and browsers, and a storm.yaml for Squall or Storm."""
    client = _issue(name, days, authority, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))
    _write_identity(folder, authority, client)
    password = f"p{secrets.token_hex(16)}"  # the letter stops YAML from reading it as a number
    encryption = serialization.BestAvailableEncryption(password.encode())
    trusted = pkcs12.PKCS12Certificate(authority.certificate, b"squall")
    conf: dict[str, object] = {
        "squall.tls.dir": str(folder),
        "nimbus.thrift.client.use.tls": True,
        "nimbus.thrift.tls.port": port,
    }
    for kind in "keystore", "truststore":
        conf[f"nimbus.thrift.tls.client.{kind}.path"] = str(folder / f"{kind}.p12")
        conf[f"nimbus.thrift.tls.client.{kind}.password"] = password
    files = {
        "keystore.p12": pkcs12.serialize_key_and_certificates(
            name.encode(), client.key, client.certificate, [authority.certificate], encryption
        ),
        "truststore.p12": pkcs12.serialize_java_truststore([trusted], encryption),
        "storm.yaml": yaml.safe_dump(conf, sort_keys=False).encode(),
    }
    _write(folder, files)
    return client
