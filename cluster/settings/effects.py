"""Which keys of a topology's conf have no effect on Squall, and why.

Only keys in Storm's own namespaces are judged. Any other belongs to the topology's code.
"""

from collections.abc import Mapping

from squall.checkpoints.plan import FINDS_POISON_KEY, ROLE_KEY
from squall.cluster.settings.keys import ClusterSettings, TopologySettings
from squall.cluster.settings.resources import ResourceSettings
from squall.cluster.settings.unused_keys import WITHOUT_MEANING, near_misses
from squall.stream.topology import GROUPINGS_KEY

# Each entry is the start of a key.
_ONLY_WITH_JAVA = (
    *("topology.kryo.", "topology.skip.missing.kryo.", "topology.fall.back.on.java."),
    *("topology.bolts.", "topology.trident.", "topology.transactional.", "transactional."),
    *("topology.state.provider", "topology.state.kryo.", "topology.state.checkpoint."),
    *("topology.metrics.consumer.register", "topology.metrics.reporters", "topology.builtin."),
    *("topology.enable.v2.metrics.tick", "topology.v2.metrics.tick."),
    *("topology.auto.task.hooks", "topology.worker.shared.thread.", "topology.classpath"),
    *("topology.worker.childopts", "topology.worker.gc.", "worker.childopts", "worker.gc."),
    *("topology.tuple.serializer", "topology.multilang.log.", "worker.heap."),
    *("storm.metrics.reporters", "storm.zookeeper."),
)
_BY_PREFIX = {
    "Squall has one scheduler, which counts only what spouts and bolts ask for.": (
        *("topology.acker.resources.", "topology.acker.cpu."),
        *("topology.metrics.consumer.resources.", "topology.metrics.consumer.cpu."),
        *("topology.ras.", "topology.scheduler.", "topology.spread.", "topology.isolate."),
        *("topology.priority", "topology.worker.max.heap."),
    ),
    "Squall sizes its own queues and batches, and does its own waiting.": (
        *("topology.executor.", "topology.transfer.", "topology.producer.", "topology.batch."),
        *("topology.backpressure.", "topology.disruptor.", "topology.receiver."),
        *("topology.bolt.wait.", "topology.spout.wait.", "topology.spout.recvq."),
    ),
    "A shuffle prefers no worker or host.": ("topology.localityaware.",),
    "Workers talk over nng.": ("storm.messaging.",),
    "Squall has no users.": (
        *("topology.users", "topology.groups", "topology.readonly."),
        "topology.logging.sensitivity",
    ),
    "There are no event loggers. Use `squall tap`.": (
        "topology.eventlogger.",
        "topology.event.logger.",
    ),
    "It is for Storm's daemons or workers.": (
        "supervisor.",
        "worker.",
        "task.",
        "ui.",
        "logviewer.",
    ),
}
# Keys that say who submitted the topology, how, and where to.
_OF_THE_SUBMISSION = (
    *("storm.id", "topology.name", "topology.submitter.", "topology.version"),
    *("nimbus.", "squall.", "storm.zookeeper.superACL", "storm.zookeeper.topology.auth."),
)
_STORMS = "topology.", "storm.", "drpc."
_REASONS = {key: reason for reason, keys in WITHOUT_MEANING.items() for key in keys}
_READ = {
    *TopologySettings.__struct_encode_fields__,
    *ResourceSettings.__struct_encode_fields__,
    *(key for key in ClusterSettings.__struct_encode_fields__ if key.startswith("drpc.")),
    GROUPINGS_KEY,
    ROLE_KEY,
    FINDS_POISON_KEY,
}


def without_effect(conf: Mapping[str, object], has_java: bool) -> dict[str, str]:
    """A reason for each such key. One that is null, false or empty asks for nothing."""
    asking = [key for key, value in sorted(conf.items()) if value]
    return {key: reason for key in asking if (reason := _reason(key, has_java))}


def _reason(key: str, has_java: bool) -> str | None:
    if key.startswith(_OF_THE_SUBMISSION):
        return None
    if key.startswith(_ONLY_WITH_JAVA):
        return None if has_java else "It is for the JVM, and no component runs in one."
    if key in _READ:
        return None
    for reason, prefixes in _BY_PREFIX.items():
        if key.startswith(prefixes):
            return reason
    if not key.startswith(_STORMS):
        return next(iter(near_misses([key])), None)
    unread = "Squall does not read it. Components still find it in their conf."
    return _REASONS.get(key) or next(iter(near_misses([key])), unread)
