"""Keys that Squall does not act on: Storm's that have no meaning here, and misspellings."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from squall.cluster.settings.keys import ClusterSettings, SettingError, TopologySettings
from squall.cluster.settings.resources import ResourceSettings

WITHOUT_MEANING = {
    "The daemons are not Java.": ("nimbus.childopts", "supervisor.childopts"),
    "Storm's own classes read them, in a topology with [Java components](java.md).": (
        "topology.kryo.register",
        "topology.skip.missing.kryo.registrations",
        "topology.fall.back.on.java.serialization",
    ),
    "Workers talk over nng.": ("zmq.threads", "zmq.linger.millis", "storm.local.mode.zmq"),
    "Counters are exact.": ("topology.stats.sample.rate",),
    "Squall acts on events, and reports every second.": (
        "nimbus.monitor.freq.secs",
        "supervisor.heartbeat.frequency.secs",
        "supervisor.monitor.frequency.secs",
        "worker.heartbeat.frequency.secs",
        "task.heartbeat.frequency.secs",
        "task.refresh.poll.secs",
        "executor.metrics.frequency.secs",
    ),
    "`dev` and `run` are the same engine as a cluster.": ("storm.cluster.mode",),
    "Storm does not act on them either.": (
        "topology.optimize",
        "topology.state.synchronization.timeout.secs",
    ),
    "Nimbus sets them for each topology.": ("storm.id", "topology.name", "topology.submitter.user"),
    "No thread waits for a DRPC request. See `drpc.max.requests`.": (
        "drpc.queue.size",
        "drpc.worker.threads",
        "drpc.invocations.threads",
    ),
    "pystorm reads them in the component.": (
        "pystorm.log.path",
        "pystorm.log.file",
        "pystorm.log.level",
        "pystorm.log.format",
        "pystorm.log.max_bytes",
        "pystorm.log.backup_count",
    ),
}

_KINDS = ClusterSettings, TopologySettings, ResourceSettings
_ACTED_ON = {key for kind in _KINDS for key in kind.__struct_encode_fields__}
_KNOWN = _ACTED_ON.union(*WITHOUT_MEANING.values())
_SIMILARITY = 0.92  # allows a typo or two
# Real Storm keys that look like misspellings of ours.
_LOOKALIKES = {"nimbus.thrift.tls.max_buffer_size", "drpc.https.port"}
ASKING_FOR_TLS = (
    "nimbus.thrift.tls.port",
    "nimbus.thrift.client.use.tls",
    "storm.messaging.netty.tls.enable",
    "storm.zookeeper.ssl.enable",
    "drpc.https.port",
    "ui.https.port",
)


def refuse_downgrade(conf: Mapping[str, object]) -> None:
    """Raise if the conf would turn on TLS in Storm, but Squall would run unencrypted."""
    for key in ASKING_FOR_TLS if conf.get("squall.tls.dir") is None else ():
        if str(conf.get(key)).lower() not in ("none", "false", "0", "-1"):
            raise SettingError(
                f"{key} asks for TLS. Set squall.tls.dir to a folder from `squall certs`, "
                "or remove that key."
            )


def near_misses(keys: Iterable[str]) -> list[str]:
    """A warning for each key that is almost one that Squall acts on."""
    return [
        f"Nothing reads the key {key}. Did you mean {match}?"
        for key in keys
        if key not in _KNOWN and key not in _LOOKALIKES
        for match in get_close_matches(_plain(key), _ACTED_ON, 1, _SIMILARITY)
    ]


def _plain(key: str) -> str:
    return key.strip().lower().replace("_", ".").replace("-", ".")
