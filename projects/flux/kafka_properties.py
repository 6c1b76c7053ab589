"""The properties of Kafka's Java clients, as options and properties for librdkafka."""

import re
from typing import Any

from squall.cluster.settings.keys import Conf
from squall.stream.errors import InvalidTopologyError

_SERIALIZATION = "org.apache.kafka.common.serialization."
_FORMATS = {"String": "text", "ByteArray": "bytes", "ByteBuffer": "bytes", "Bytes": "bytes"}
_RENAMED = {
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "max.request.size": "message.max.bytes",
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
}
_REWORDED = {
    ("auto.offset.reset", "none"): "error",
    ("ssl.endpoint.identification.algorithm", ""): "none",
}
# They tune the Java client's buffers, or a membership of the group that no spout has.
_PASSED_OVER = {
    *("buffer.memory", "max.block.ms", "max.poll.records", "default.api.timeout.ms"),
    *("send.buffer.bytes", "receive.buffer.bytes", "auto.commit.interval.ms"),
    *("max.poll.interval.ms", "session.timeout.ms", "heartbeat.interval.ms"),
    "partition.assignment.strategy",
}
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
        if name.endswith((".class", ".classes", ".reporters")):
            raise InvalidTopologyError(f"sets {name}, which is Java code, and Squall has no JVM")
    servers = properties.pop("bootstrap.servers", None)
    own = {
        _RENAMED.get(name, name): _REWORDED.get((name, str(value)), value)
        for name, value in properties.items()
        if name not in _PASSED_OVER
    }
    return {k: v for k, v in {"bootstrap_servers": servers, "properties": own}.items() if v}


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
