"""Connects a Kafka component to its schema registry, if it has a key or a value in Avro."""

from functools import partial
from typing import TYPE_CHECKING, Any

from squall.connectors.kafka.options import KafkaOptions
from squall.connectors.sink import retry
from squall.sdk.options import Configurable

if TYPE_CHECKING:
    from squall.connectors.formats.avro import Registry


def registry_of(component: Configurable[Any]) -> "Registry | None":
    options: KafkaOptions = component.options
    if not options.uses_avro:
        return None
    from squall.connectors.formats.avro import Registry

    url = str(options.schema_registry)
    wait = partial(retry, component, f"the schema registry {url}")
    return Registry(url, options.schema_registry_properties, wait)
