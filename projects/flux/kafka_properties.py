"""Translates the properties of Kafka's Java clients into options and properties for librdkafka.

librdkafka stops a task that is given a property which it does not know. So each of Java's that it
lacks is renamed, ignored if that changes nothing that matters, or refused here, before the submit.
Other names pass unchanged, so that librdkafka's own properties can be given too.
"""

import re
from fnmatch import fnmatchcase
from typing import Any

from squall.cluster.settings.keys import Conf
from squall.projects.flux.file import NEEDS_FLUX
from squall.stream.errors import InvalidTopologyError

_SERIALIZATION = "org.apache.kafka.common.serialization."
_FORMATS = {"String": "text", "ByteArray": "bytes", "ByteBuffer": "bytes", "Bytes": "bytes"}
_RENAMED = {
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "max.request.size": "message.max.bytes",
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
    "sasl.oauthbearer.assertion.template.file": "sasl.oauthbearer.assertion.jwt.template.file",
}
_RENAMED_VALUES = {
    ("auto.offset.reset", "none"): "error",
    ("client.dns.lookup", "default"): "use_all_dns_ips",
    ("ssl.endpoint.identification.algorithm", ""): "none",
}
# librdkafka's ranges are narrower than Java's. A number outside one becomes the nearest bound.
_RANGES = {
    "batch.size": (1, 2**31 - 1),
    "connections.max.idle.ms": (0, 2**31 - 1),
    "fetch.max.bytes": (1_000_000, 2_000_000_000),
    "fetch.wait.max.ms": (0, 300_000),
    "max.partition.fetch.bytes": (1, 1_000_000_000),
    "message.max.bytes": (1000, 1_000_000_000),
    "metadata.max.age.ms": (1, 86_400_000),
    "request.timeout.ms": (1, 900_000),
    "retry.backoff.ms": (1, 300_000),
}
_IGNORED = (
    # The Java client's buffers, timing and metrics
    *("buffer.memory*", "send.buffer.bytes", "receive.buffer.bytes", "max.poll.records"),
    *("max.block.ms", "default.api.timeout.ms", "bootstrap.resolve.timeout.ms"),
    *("metadata.max.idle.ms", "metadata.cluster.check.enable", "compression.*.level"),
    *("socket.connection.setup.timeout.max.ms", "metrics.*", "auto.include.jmx.reporter"),
    *("partitioner.adaptive.*", "partitioner.availability.*", "partitioner.rack.aware"),
    *("block.on.buffer.full", "metadata.fetch.timeout.ms", "timeout.ms", "internal.throw.*"),
    # Membership of a group, which the spout does not join
    *("max.poll.interval.ms", "session.timeout.ms", "heartbeat.interval.ms", "share.*"),
    *("partition.assignment.strategy", "auto.commit.interval.ms"),
    *("group.instance.id", "group.protocol", "group.remote.assignor"),
    # The JVM's TLS. OpenSSL agrees on the newest version, and a PEM trust store has no password.
    *("ssl.protocol", "ssl.provider", "ssl.*manager.algorithm", "ssl.secure.random.*"),
    "ssl.truststore.password",
    # The timing of Java's logins, and checks of a token that the broker makes too
    *("sasl.login.*.ms", "sasl.login.refresh.*", "sasl.kerberos.ticket.renew.*"),
    *("sasl.oauthbearer.jwks.*", "sasl.oauthbearer.expected.*", "sasl.oauthbearer.allow.*"),
    *("sasl.oauthbearer.clock.skew.seconds", "sasl.oauthbearer.scope.claim.name"),
)
# Squall always behaves as with these values, and refuses others.
_FIXED = {
    "exclude.internal.topics": "true",
    "partitioner.ignore.keys": "false",
    "sasl.oauthbearer.header.urlencode": "false",
    "transaction.two.phase.commit.enable": "false",
}
_JAVA_CODE = "*.class", "*.classes", "*.reporters", "*.providers", "config.providers.*"
_LOGIN = re.compile(r"\s*org\.apache\.kafka\.common\.security\.\w+\.(Plain|Scram)LoginModule\s")
_LOGIN_OPTION = re.compile(r"""(\w+)\s*=\s*(?:(["'])((?:\\.|(?!\2)[^\\])*)\2|([^\s;]+))""")


def consumer_options(given: dict[str, Any]) -> Conf:
    properties = dict(given)
    options = {f"{part}_format": _format(properties, part, "De") for part in ("key", "value")}
    if "group.id" in properties:
        options["group_id"] = properties.pop("group.id")
    return options | _client_options(properties)


def producer_options(given: dict[str, Any]) -> Conf:
    properties = dict(given)
    for part in "key", "value":  # text and bytes are each written as they are
        _format(properties, part, "")
    return _client_options(properties)


def _format(properties: dict[str, Any], part: str, prefix: str) -> str:
    role = f"{prefix}serializer".capitalize()
    known = {f"{_SERIALIZATION}{name}{role}": kind for name, kind in _FORMATS.items()}
    name = str(properties.pop(f"{part}.{role.lower()}", next(iter(known)))).strip()
    if name not in known:
        raise InvalidTopologyError(
            f"has {name} for {part}.{role.lower()}. Squall has String{role} and ByteArray{role}."
        )
    return known[name]


def _client_options(given: dict[str, Any]) -> Conf:
    properties = {k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in given.items()}
    _translate_stores(properties)
    if "sasl.jaas.config" in properties:
        properties |= _login(str(properties.pop("sasl.jaas.config")))
    for name, value in properties.items():
        if not isinstance(value, str):
            raise InvalidTopologyError(f"gives the property {name} no text, number or boolean")
    servers = properties.pop("bootstrap.servers", None)
    own = dict(_translate(*each) for each in properties.items() if _is_needed(*each))
    return {k: v for k, v in {"bootstrap_servers": servers, "properties": own}.items() if v}


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, each) for each in patterns)


def _is_needed(name: str, value: str) -> bool:
    """Whether to give the property to librdkafka. Raises if it asks for what Squall cannot do."""
    if name in _FIXED:
        if value.strip().lower() != _FIXED[name]:
            raise InvalidTopologyError(f"sets {name} to {value}. Squall has only {_FIXED[name]}.")
        return False
    if name == "ssl.enabled.protocols":
        if value and "TLSv1.2" not in value:
            raise InvalidTopologyError(
                f"sets {name} to {value}, but librdkafka cannot rule out TLSv1.2. Remove the "
                "property, and limit the versions at the brokers."
            )
        return False
    if _matches(name, _JAVA_CODE):
        if value:
            raise InvalidTopologyError(f"sets {name} to Java code, {NEEDS_FLUX}")
        return False
    if name == "ssl.cipher.suites" and "_" in value:
        raise InvalidTopologyError(
            f"gives Java's names for {name}. Give OpenSSL's, such as ECDHE-RSA-AES256-GCM-SHA384."
        )
    if name == "auto.offset.reset" and value.startswith("by_duration"):
        raise InvalidTopologyError(f"sets {name} to {value}. Squall has earliest, latest and none.")
    return not _matches(name, _IGNORED) and (name, value) != ("ssl.cipher.suites", "")


def _translate(name: str, value: str) -> tuple[str, str]:
    name, value = _RENAMED.get(name, name), _RENAMED_VALUES.get((name, value), value)
    if name in _RANGES and re.fullmatch(r"-?[0-9]+", value):
        lowest, highest = _RANGES[name]
        value = str(min(max(int(value), lowest), highest))
    return name, value


def _translate_stores(properties: dict[str, Any]) -> None:
    trusted = str(properties.pop("ssl.truststore.type", "JKS")).upper()
    own = str(properties.pop("ssl.keystore.type", "JKS")).upper()
    if "ssl.truststore.location" in properties:
        if trusted != "PEM":
            raise InvalidTopologyError(
                f"has a {trusted} file for ssl.truststore.location. Export its certificates as "
                "PEM, and set ssl.truststore.type to PEM."
            )
        properties["ssl.ca.location"] = properties.pop("ssl.truststore.location")
    if "ssl.keystore.location" in properties and own != "PKCS12":
        if own != "PEM":
            raise InvalidTopologyError(
                f"has a {own} file for ssl.keystore.location. Convert it to PKCS12 or PEM, and "
                "set ssl.keystore.type to that."
            )
        path = properties.pop("ssl.keystore.location")
        properties |= {"ssl.key.location": path, "ssl.certificate.location": path}


def _login(text: str) -> dict[str, str]:
    """The text holds a password, so no error may quote it."""
    found = {
        name: word or re.sub(r"\\(.)", r"\1", quoted)
        for name, _, quoted, word in _LOGIN_OPTION.findall(text)
    }
    if not _LOGIN.match(text) or found.keys() != {"username", "password"}:
        raise InvalidTopologyError(
            "has a sasl.jaas.config that is not PlainLoginModule or ScramLoginModule with a "
            "username and a password. Give librdkafka's sasl.* properties in its place."
        )
    return {f"sasl.{name}": value for name, value in found.items()}
