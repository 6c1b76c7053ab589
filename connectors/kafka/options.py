"""The options of the Kafka spout and bolt, and the clients' settings that follow from them."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from squall.connectors.sink import Eager
from squall.sdk.options import Feed, OptionError, Options

Format = Literal["text", "bytes", "json", "avro"]
Field = Literal["topic", "partition", "offset", "key", "value", "timestamp", "headers", "topic_id"]
Start = Literal[
    "uncommitted_earliest",
    "uncommitted_latest",
    "uncommitted_timestamp",
    "earliest",
    "latest",
    "timestamp",
]
Names = str | tuple[str, ...]
Secs = Annotated[float, Meta(gt=0, le=86_400)]
Settings = dict[str, Any]
AvroSchema = str | dict[str, Any] | list[Any]

TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
# Either would let the client commit a record that is not acked, or hide where a partition ends.
_RESERVED = "enable.auto.commit", "enable.partition.eof"
_DELIVERY_SECS = 20  # less than the default timeouts of a tuple and of a task's heartbeat
_IN_FLIGHT = "max.in.flight", "max.in.flight.requests.per.connection"  # two names for one property
_MAX_IN_FLIGHT = 5  # an idempotent producer can have no more requests in flight
# A transaction needs idempotence, and must outlast its records. It is retried as a whole.
_NOT_IN_TRANSACTIONS = {
    *("acks", "request.required.acks", "retries", "message.send.max.retries"),
    *("enable.idempotence", "message.timeout.ms", "delivery.timeout.ms"),
}
_PRODUCER = {
    "partitioner": "murmur2_random",  # a key goes where Java clients send it
    "message.max.bytes": 1_000_000_000,  # the topic's own limit decides
}


def _split(names: Names) -> list[str]:
    parts = names.split(",") if isinstance(names, str) else names
    return list(dict.fromkeys(filter(None, map(str.strip, parts))))


def _check_topics(*names: str | None) -> None:
    for name in names:
        if name is not None and not TOPIC.fullmatch(name):
            raise OptionError(
                f"{name!r} cannot be a topic, whose name is up to 249 letters, digits, dots, "
                "hyphens and underscores"
            )


class KafkaOptions(Options, frozen=True, kw_only=True):
    prefix = "kafka"

    bootstrap_servers: Annotated[Names, "Brokers as `HOST:PORT`, in a list or between commas."] = ()
    properties: Annotated[
        dict[str, str | bool | int | float], "Further settings of librdkafka, such as SASL and TLS."
    ] = {}
    schema_registry: Annotated[str | None, "For Avro, the schema registry's URL."] = None
    schema_registry_properties: Annotated[
        dict[str, str | bool | int | float],
        "Further settings of Confluent's client for it, such as `basic.auth.user.info`.",
    ] = {}

    @property
    def uses_avro(self) -> bool:
        return False

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        if self.uses_avro:
            self.need("schema_registry")
        if not self.properties.get("bootstrap.servers"):
            self.need("bootstrap_servers")

    def _settings(self, defaults: Settings) -> Settings:
        servers = ",".join(_split(self.bootstrap_servers))
        own = {"bootstrap.servers": servers} if servers else {}
        return {"client.id": "squall", **defaults, **self.properties, **own}

    def admin_settings(self) -> Settings:
        defaults = {
            "allow.auto.create.topics": False,  # as for a consumer: asking must not create a topic
            "log_level": 3,  # or it warns of each property of another client that it ignores
        }
        return self._settings(defaults)

    def producer_settings(self, conf: Mapping[str, Any]) -> Settings:
        given, defaults = self.properties, dict(_PRODUCER)
        acks = given.get("acks", given.get("request.required.acks", "all"))
        retries = given.get("retries", given.get("message.send.max.retries"))
        # Idempotence keeps the order through retries. It needs retries, and acks from all replicas.
        defaults["enable.idempotence"] = str(acks).lower() in ("all", "-1") and str(retries) != "0"
        if "delivery.timeout.ms" not in given:  # or replays would queue up behind their originals
            secs = min(_DELIVERY_SECS, 0.8 * (conf.get("topology.message.timeout.secs") or 30))
            defaults["message.timeout.ms"] = int(secs * 1000)
        settings = self._settings(defaults)
        if str(settings["enable.idempotence"]).lower() in ("true", "t", "1"):
            for name in _IN_FLIGHT:  # the property is an upper bound, so a lower number keeps it
                if str(settings.get(name)).isdecimal():
                    settings[name] = min(int(settings[name]), _MAX_IN_FLIGHT)
        return settings


class KafkaSpoutOptions(KafkaOptions, frozen=True, kw_only=True):
    topics: Annotated[Names, "The topics to read, in a list or between commas."] = ()
    topic_pattern: Annotated[
        str | None, "In place of `topics`: a regular expression that matches their whole names."
    ] = None
    group_id: Annotated[
        str | None, "The group that offsets are committed for. By default `TOPOLOGY.COMPONENT`."
    ] = None
    group_suffix: Annotated[
        str | None, "Added to the group's name after a dot. `squall run` sets it."
    ] = None
    start: Annotated[
        Start, "Where a newly submitted topology starts, if its state has no offsets."
    ] = "uncommitted_earliest"
    start_timestamp: Annotated[
        Annotated[int, Meta(ge=0, le=1 << 62)], "For `start`, in milliseconds since 1970."
    ] = 0
    fields: Annotated[
        tuple[Field, ...],
        "The fields to emit. There are also `timestamp`, `headers` and `topic_id`.",
    ] = ("topic", "partition", "offset", "key", "value")
    json_fields: Annotated[
        tuple[str, ...],
        "Members of the value, a JSON object or an Avro record, to emit after `fields`.",
    ] = ()
    key_format: Annotated[Format, "How keys are read: `text`, `bytes`, `json` or `avro`."] = "text"
    value_format: Annotated[Format, "How values are read."] = "text"
    batch_size: Annotated[
        Annotated[int, Meta(ge=1, le=10_000)],
        "Without checkpoints: records that share a tuple tree, and so fail together.",
    ] = 1
    retry_secs: Annotated[
        Annotated[float, Meta(ge=0, le=86_400)], "The wait before a first retry. It then doubles."
    ] = 0.1
    max_retry_secs: Annotated[
        Annotated[float, Meta(ge=0, le=86_400)], "The longest wait before a retry."
    ] = 10
    max_retries: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        "Retries before a record is given up. Unset: 10 with a dead-letter topic, else no limit.",
    ] = None
    dead_letter_topic: Annotated[str | None, "The topic that receives dead letters."] = None
    max_uncommitted: Annotated[
        Annotated[int, Meta(ge=1)], "How far a task reads past its oldest pending record."
    ] = 1_000_000
    commit_secs: Annotated[Secs, "The time between commits, and between reports of lag."] = 1
    refresh_secs: Annotated[Secs, "The time between checks for new topics and partitions."] = 5

    @property
    def topic_names(self) -> list[str]:
        return _split(self.topics)

    @property
    def uses_avro(self) -> bool:
        return "avro" in (self.key_format, self.value_format)

    @property
    def retry_limit(self) -> int | None:
        return 10 if self.max_retries is None and self.dead_letter_topic else self.max_retries

    def outputs(self) -> Sequence[str]:
        return [*self.fields, *self.json_fields]

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        super().check(feeds, conf)
        if bool(self.topic_names) == bool(self.topic_pattern):
            raise OptionError("one of the options topics and topic_pattern must be set, not both")
        _check_topics(*self.topic_names, self.dead_letter_topic)
        if self.dead_letter_topic in self.topic_names:
            raise OptionError("the dead_letter_topic cannot be one of the topics that it reads")
        try:
            re.compile(self.topic_pattern or "")
        except re.error as error:
            raise OptionError(f"topic_pattern is not a regular expression: {error}") from None
        if not self.outputs():
            raise OptionError("fields and json_fields are both empty")
        for name in _RESERVED:
            if str(self.properties.get(name, False)).lower() != "false":
                raise OptionError(f"the property {name} cannot be set: the spout manages it")

    def dead_letter_settings(self, conf: Mapping[str, Any]) -> Settings:
        # A broker refuses whole batches, so one bad dead letter would hold back the others.
        return self.producer_settings(conf) | {"batch.num.messages": 1}

    def consumer_settings(self, default_group: str) -> Settings:
        defaults = {
            "auto.offset.reset": "earliest",
            "fetch.queue.backoff.ms": 10,  # by default, a full queue stops fetching for a second
        }
        group = self.group_id or self.properties.get("group.id") or default_group
        return self._settings(defaults) | {
            "group.id": f"{group}.{self.group_suffix}" if self.group_suffix else group,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
        }


class KafkaBoltOptions(KafkaOptions, frozen=True, kw_only=True):
    topic: Annotated[str | None, "The topic to write to."] = None
    topic_field: Annotated[
        str | Annotated[int, Meta(ge=0)] | None,
        "A field, by name or position, that names the topic. Without it, or if null, `topic` does.",
    ] = None
    key_field: Annotated[
        str | None, "The field that is the key. By default `key`, if there is one."
    ] = None
    value_field: Annotated[
        str | None, "The field that is the value. By default the whole tuple is, as a JSON object."
    ] = None
    quote_text: Annotated[bool, "Write a value that is text as a JSON string."] = False
    key_schema: Annotated[
        AvroSchema | None,
        "Write keys in Avro, with this schema. `latest` is the registry's latest for the topic.",
    ] = None
    value_schema: Annotated[AvroSchema | None, "The same for values."] = None
    eager: Eager = False

    @property
    def uses_avro(self) -> bool:
        return bool(self.key_schema or self.value_schema)

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        super().check(feeds, conf)
        if self.topic_field is None:
            self.need("topic")
        _check_topics(self.topic)
        if "transactional.id" in self.properties:
            raise OptionError("the property transactional.id cannot be set: the bolt manages it")
        for feed in feeds:
            self.positions(feed)

    def transaction_settings(self, transactional_id: str) -> Settings:
        kept = {k: v for k, v in self.properties.items() if k not in _NOT_IN_TRANSACTIONS}
        # A missing topic is then reported as such, before its records time out.
        defaults = {"topic.metadata.propagation.max.ms": _DELIVERY_SECS * 1000 // 4}
        settings = defaults | replace(self, properties=kept).producer_settings({})
        return settings | {"transactional.id": transactional_id}

    def marker_settings(self) -> Settings:
        return self.admin_settings() | {
            "enable.auto.commit": False,
            "isolation.level": "read_committed",  # it waits for a marker whose commit has begun
        }

    def positions(self, feed: Feed) -> tuple[int | None, int | None, int | None]:
        """The indexes of the topic, the key and the value among the feed's fields."""
        fields, topic = feed.fields, self.topic_field
        if isinstance(topic, int):
            topic = fields[topic] if topic < len(fields) else str(topic)
        names = {
            "topic_field": None if self.topic and topic not in fields else topic,
            "key_field": self.key_field or ("key" if "key" in fields else None),
            "value_field": self.value_field,
        }
        first, second, third = (
            None if name is None else feed.positions([name], what)[0]
            for what, name in names.items()
        )
        return first, second, third
