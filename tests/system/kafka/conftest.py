"""A real broker, which Maven installs on first use."""

import subprocess
import sys
import uuid

import pytest

from jars import ROOT
from tools import require

sys.path.append(str(ROOT / "benchmarks"))
from harness.broker import SMALL_JVM, Broker

_PROTOCOLS = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL"
_LOGIN = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="open sesame";'


@pytest.fixture(scope="session")
def broker(tmp_path_factory, ports):
    """Its `secure` address takes only TLS, with that `certificate`, and a password."""
    require("java", "mvn", "openssl")
    folder = tmp_path_factory.mktemp("kafka")
    certificate, key, both = (folder / f"{name}.pem" for name in ("certificate", "key", "both"))
    subject = ["-subj", "/CN=broker", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    secure = f"127.0.0.1:{ports.reserve()}"
    settings = {
        "listeners": f"{{listeners}},SASL_SSL://{secure}",
        "listener.security.protocol.map": _PROTOCOLS,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": both,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": _LOGIN,
        "log.cleaner.backoff.ms": 200,
    }
    with Broker(folder / "broker", ports.reserve(), ports.reserve(), settings, SMALL_JVM) as server:
        server.secure, server.certificate = secure, certificate
        server.start()
        yield server


@pytest.fixture
def name():
    """For a topology, a group, or the start of a topic's name."""
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def second_broker(broker, tmp_path, ports):
    """Node 2 of the same cluster. Afterwards it shuts down cleanly, and so leads no partition."""
    port = ports.reserve()
    settings = {
        "node.id": 2,
        "process.roles": "broker",
        "listeners": f"PLAINTEXT://127.0.0.1:{port}",
    }
    with Broker(tmp_path / "second", port, broker.controller_port, settings, SMALL_JVM) as server:
        server.start()
        yield server
        server.stop()
