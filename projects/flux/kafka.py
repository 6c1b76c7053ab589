"""Storm's KafkaSpout and KafkaBolt in a Flux file, as the options of Squall's."""

import json
import re
from collections.abc import Iterable
from typing import Any, TypeVar

from squall.cluster.settings.keys import Conf
from squall.projects.flux.file import convert
from squall.projects.flux.kafka_properties import consumer_options, producer_options
from squall.projects.flux.objects import Call, Described
from squall.projects.yaml_file import as_text
from squall.stream.errors import InvalidTopologyError
from squall.stream.stock import without_package

T = TypeVar("T")

OWN_NAMES = {
    "kafka.spout.KafkaSpout": "squall.connectors.KafkaSpout",
    "kafka.bolt.KafkaBolt": "squall.connectors.KafkaBolt",
}
_NO_RETRY_LIMIT = 2**31 - 1  # Java's Integer.MAX_VALUE
_UNITS = {
    **{"nanoseconds": 1e-9, "microseconds": 1e-6, "milliseconds": 1e-3, "seconds": 1},
    **{"minutes": 60, "hours": 3600, "days": 86_400},
}
# These methods have no visible effect in Squall.
_IGNORED_METHODS = {
    *("setPollTimeoutMs", "setMetricsTimeBucketSizeInSecs", "setTupleTrackingEnforced"),
    *("setEmitNullTuples", "setAsync", "setFireAndForget"),
}


def own_name(class_name: str) -> str | None:
    return OWN_NAMES.get(without_package(class_name) or "")


def translate(name: str, arguments: list[Any], calls: Iterable[Call], shared: Conf) -> list[Call]:
    """The calls that set up Squall's class of that name. Calls that are not Storm's are kept."""
    if name == "KafkaSpout":
        options, others = _spout(*_as(tuple[Any], arguments, "constructorArgs")), list(calls)
    else:
        _as(tuple[()], arguments, "constructorArgs")
        options, others = _bolt(calls, shared)
    for method, given in others:
        try:
            json.dumps(given)
        except TypeError:
            raise InvalidTopologyError(f"gives {method} an object, not a value") from None
    return [*((f"set{option}", [value]) for option, value in options.items()), *others]


def _as(kind: type[T], arguments: list[Any], what: str) -> T:
    return convert(as_text(arguments), kind, f"has wrong arguments for {what}: ")


def _class_name(thing: Any) -> str:
    """The name of the object's class, without the package and the outer class."""
    return re.split(r"[.$]", thing.class_name)[-1] if isinstance(thing, Described) else ""


def _refusal(what: str, thing: Any, known: str) -> InvalidTopologyError:
    given = thing.class_name if isinstance(thing, Described) else "a plain value"
    return InvalidTopologyError(f"has {given} for {what}. Squall has {known}.")


def _spout(config: Any) -> Conf:
    if _class_name(config) != "KafkaSpoutConfig" or config.factory:
        raise _refusal("its argument", config, "KafkaSpoutConfig, made from its Builder")
    (builder,) = _as(tuple[Any], config.arguments, "KafkaSpoutConfig")
    if _class_name(builder) != "Builder" and getattr(builder, "factory", None) != "builder":
        raise _refusal("its KafkaSpoutConfig's argument", builder, "KafkaSpoutConfig$Builder")
    (servers,) = _as(tuple[str], builder.arguments[:1], "the builder")
    options, properties = _subscription(builder.arguments[1:]), {"bootstrap.servers": servers}
    for method, arguments in [*builder.calls, *config.calls]:
        if method != "setProp":
            options |= _spout_setting(method, arguments)
        elif len(arguments) == 2:
            properties |= [_as(tuple[str, Any], arguments, method)]
        else:
            properties |= _as(tuple[dict[str, Any]], arguments, method)[0]
    if options.pop("unguaranteed", False):
        options["max_retries"] = 0
    return consumer_options(properties) | options


def _subscription(arguments: list[Any]) -> Conf:
    if len(arguments) == 2 and _class_name(arguments[1]) == "RoundRobinManualPartitioner":
        arguments = arguments[:1]
    match arguments:
        case [each] if _class_name(each) in ("NamedTopicFilter", "PatternTopicFilter"):
            return _subscription(each.arguments)
        case [each] if _class_name(each) == "Pattern":
            return {"topic_pattern": _as(tuple[str], each.arguments, "the Pattern")[0]}
        case [list() as names]:
            arguments = names
    return {"topics": _as(list[str], arguments, "the builder's topics")}


def _spout_setting(method: str, arguments: list[Any]) -> Conf:
    def one(kind: type[T]) -> T:
        return _as(tuple[kind], arguments, method)[0]  # type: ignore[valid-type]

    match method:
        case "setGroupId" | "setConsumerGroupId":
            return {"group_id": one(str)}
        case "setFirstPollOffsetStrategy":
            return {"start": one(str).lower()}
        case "setStartTimeStamp":
            return {"start_timestamp": one(int)}
        case "setOffsetCommitPeriodMs":
            return {"commit_secs": max(1, one(int)) / 1000}
        case "setPartitionRefreshPeriodMs":
            return {"refresh_secs": max(1, one(int)) / 1000}
        case "setMaxUncommittedOffsets":
            return {"max_uncommitted": one(int)}
        case "setProcessingGuarantee":
            if one(str) not in ("AT_LEAST_ONCE", "NO_GUARANTEE"):
                raise InvalidTopologyError(
                    f"asks for {one(str)}. Squall has AT_LEAST_ONCE and NO_GUARANTEE."
                )
            return {"unguaranteed": one(str) == "NO_GUARANTEE"}
        case "setRetry":
            return _retries(one(object))
        case "setRecordTranslator":
            return _fields(one(object))
        case "setTupleListener" if _class_name(one(object)) == "EmptyKafkaTupleListener":
            return {}
    if method not in _IGNORED_METHODS:
        raise InvalidTopologyError(f"calls {method} on its KafkaSpoutConfig, which Squall lacks")
    return {}


def _fields(translator: Any) -> Conf:
    if _class_name(translator) == "OnlyValueRecordTranslator":  # from Flux's examples
        return {"fields": ["value"]}
    if _class_name(translator) != "DefaultRecordTranslator":
        known = "DefaultRecordTranslator, and the options fields and jsonFields"
        raise _refusal("its record translator", translator, known)
    return {}


def _retries(service: Any) -> Conf:
    if _class_name(service) != "KafkaSpoutRetryExponentialBackoff":
        raise _refusal("its retries", service, "KafkaSpoutRetryExponentialBackoff")
    _, period, most, longest = _as(
        tuple[Any, Any, int, Any], service.arguments, _class_name(service)
    )
    limit = {"max_retries": most} if most < _NO_RETRY_LIMIT else {}
    return {"retry_secs": _secs(period), "max_retry_secs": _secs(longest), **limit}


def _secs(interval: Any) -> float:
    if _class_name(interval) != "TimeInterval":
        raise _refusal("a delay", interval, "KafkaSpoutRetryExponentialBackoff$TimeInterval")
    arguments = [*interval.arguments, *filter(None, [interval.factory])]
    length, unit = _as(tuple[int, str], arguments, "TimeInterval")
    if unit.lower() not in _UNITS:
        raise InvalidTopologyError(f"has a TimeInterval in {unit}, which is no TimeUnit")
    return min(length * _UNITS[unit.lower()], _UNITS["days"])


def _bolt(calls: Iterable[Call], shared: Conf) -> tuple[Conf, list[Call]]:
    options: Conf = {"value_field": "message"}
    options |= {"topic": shared["topic"]} if "topic" in shared else {}
    others = []
    for method, arguments in calls:
        if method == "withProducerProperties":
            options |= producer_options(_as(tuple[dict[str, Any]], arguments, method)[0])
        elif method == "withTopicSelector":
            options |= _topic(*_as(tuple[Any], arguments, method))
        elif method == "withTupleToKafkaMapper":
            options |= _mapping(*_as(tuple[Any], arguments, method))
        elif method.startswith("with"):
            raise InvalidTopologyError(f"calls {method}, which Squall lacks")
        elif method not in _IGNORED_METHODS:
            others.append((method, arguments))
    return options, others


def _topic(selector: Any) -> Conf:
    name = _class_name(selector)
    if isinstance(selector, str):
        return {"topic": selector}
    if name == "DefaultTopicSelector":
        return {"topic": _as(tuple[str], selector.arguments, name)[0]}
    if name not in ("FieldNameTopicSelector", "FieldIndexTopicSelector"):
        known = "DefaultTopicSelector, FieldNameTopicSelector and FieldIndexTopicSelector"
        raise _refusal("its topic selector", selector, known)
    kind: Any = tuple[int, str | None] if "Index" in name else tuple[str, str | None]
    field, topic = _as(kind, selector.arguments, name)
    return {"topic_field": field, "topic": topic}


def _mapping(mapper: Any) -> Conf:
    if _class_name(mapper) != "FieldNameBasedTupleToKafkaMapper":
        raise _refusal("its mapper", mapper, "FieldNameBasedTupleToKafkaMapper")
    key, value = _as(tuple[str, str], mapper.arguments or ["key", "message"], _class_name(mapper))
    fields = {"setBoltKeyField": key, "setBoltMessageField": value}
    for method, arguments in mapper.calls:
        if method not in fields:
            raise InvalidTopologyError(f"calls {method} on its mapper, which has no such method")
        (fields[method],) = _as(tuple[str], arguments, method)
    key, value = fields.values()
    return {"value_field": value} | ({} if key == "key" else {"key_field": key})
