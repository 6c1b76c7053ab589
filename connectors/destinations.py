"""Works out from a topology's options which tables, topics, folders and groups it writes to.

A user's module is never imported here, so a subclass of a connector looks like any other component.
Such a component is therefore taken for every connector whose destination its conf names. That may
report a destination which is never written to, but it misses none that the conf names.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.masking import redact
from squall.connectors import FileBolt, JsonLinesBolt, KafkaBolt, KafkaSpout, SqlBolt, catalog
from squall.connectors.files.sink.options import JsonLinesOptions
from squall.connectors.kafka.options import KafkaBoltOptions, KafkaOptions, KafkaSpoutOptions
from squall.connectors.sql.bolt import SqlOptions
from squall.sdk.options import Configurable, OptionError, Options
from squall.stream.topology import Component, Role, Topology

_WRITERS: dict[Role, list[type[Configurable[Any]]]] = {
    "spout": [KafkaSpout],
    "bolt": [KafkaBolt, SqlBolt, JsonLinesBolt, FileBolt],
}


class Destination(NamedTuple):
    """Something outside the cluster that a component writes to."""

    component: Component
    text: str  # for people, with secrets masked
    group: str | None = None  # the Kafka consumer group, if it is that group's offsets
    folder: str | None = None


def destinations(name: str, topology: Topology, conf: Mapping[str, Any]) -> list[Destination]:
    """`name` and `conf` are the topology's. Invalid options are left for Nimbus to refuse."""
    found: list[Destination] = []
    for component in topology.components:
        if component.stock:
            continue
        own_conf = {**conf, **parse_json_conf(component.json_conf)}
        kind = catalog.class_of(component)
        for each in [kind] if kind else _WRITERS[component.role]:
            with suppress(OptionError):
                found += _named_by(each.options_type.of(own_conf), name, component)
        if (url := own_conf.get("topology.state.url")) and may_keep_state(component):
            found.append(Destination(component, f"state in {redact(url)}"))
    return found


def may_keep_state(component: Component) -> bool:
    """False only for components that are known to keep none. A user's class may keep any."""
    return not component.stock and catalog.class_of(component) not in _WRITERS[component.role]


def _named_by(options: Options, topology_name: str, component: Component) -> Iterator[Destination]:
    match options:
        case SqlOptions() if options.url and options.table:
            yield Destination(component, f"table {options.table} in {redact(options.url)}")
        case JsonLinesOptions() if options.folder:
            yield Destination(component, f"folder {redact(options.folder)}", folder=options.folder)
        case KafkaBoltOptions() if brokers := _brokers(options):
            if options.topic:
                yield Destination(component, f"topic {options.topic} on {brokers}")
            if options.topic_field is not None:
                text = f"any topic that the field {options.topic_field} names, on {brokers}"
                yield Destination(component, text)
        case KafkaSpoutOptions() if (brokers := _brokers(options)) and (
            options.topics or options.topic_pattern
        ):
            group = options.consumer_settings(f"{topology_name}.{component.id}")["group.id"]
            yield Destination(component, f"offsets of the group {group} on {brokers}", group)
            if options.dead_letter_topic:
                yield Destination(component, f"topic {options.dead_letter_topic} on {brokers}")


def _brokers(options: KafkaOptions) -> str:
    servers = options.bootstrap_servers or options.properties.get("bootstrap.servers", "")
    return str(redact(",".join(servers) if isinstance(servers, tuple) else servers))
