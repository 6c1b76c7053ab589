"""Tells a Java task where its streams go. The JVM routes, because `emit` returns the tasks."""

import json
from collections.abc import Collection

from squall.cluster.settings.conf import parse_json_conf
from squall.multilang.java.messages import Method, Route, TaskSetup
from squall.multilang.task import Task
from squall.stream.groupings import candidates
from squall.stream.topology import DEFAULT_STREAM, Component, Grouping, Input, Topology


def task_setup(task: Task, topology: Topology, local: Collection[int]) -> TaskSetup:
    component, loops = topology.component(task.components[task.id]), topology.loops()
    routes = []
    for bolt, subscription in topology.subscribers(component.id):
        own = [each for each, name in task.components.items() if name == bolt.id]
        targets = candidates(subscription.grouping, own, local)
        method = _method(topology, bolt, subscription, len(targets))
        fields = subscription.fields or component.streams[subscription.stream].fields[:1]
        is_looped = (component.id, bolt.id) in loops
        routes.append(
            Route(subscription.stream, bolt.id, method, fields, targets, bolt.in_jvm, is_looped)
        )
    # Nimbus has merged the Kryo settings of all components, which must agree on every class's id.
    conf = parse_json_conf(component.json_conf)
    conf = {key: value for key, value in conf.items() if not key.startswith("topology.kryo.")}
    return TaskSetup(
        task.id,
        component.role == "spout",
        json.dumps(conf),
        {name: len(each.fields) for name, each in component.streams.items()} or {DEFAULT_STREAM: 0},
        routes,
        task.settings.tracking,
        task.settings.max_tuple_bytes,
        task.settings.message_timeout,
        task.settings.tick_secs or 0.0,
    )


def _method(topology: Topology, bolt: Component, subscription: Input, targets: int) -> Method:
    grouping = subscription.grouping
    if grouping is Grouping.DIRECT:
        return "direct"
    if grouping is Grouping.CUSTOM and targets:
        return "custom"
    if grouping is Grouping.ALL or targets <= 1:
        return "all"
    senders = [topology.component(e.component) for e in bolt.inputs if e.grouping is grouping]
    is_all_java = all(each.in_jvm for each in [bolt, *senders])
    if grouping is Grouping.PARTIAL_KEY:
        return "java_partial_key" if is_all_java else "stable_partial_key"
    if grouping is Grouping.FIELDS:
        return "java_hash" if is_all_java else "java_hash_as_json" if bolt.in_jvm else "stable_hash"
    return "shuffle"
