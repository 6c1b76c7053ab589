"""Storm's report of Kafka lag, from the metrics that the spouts' tasks have published."""

import re
from collections.abc import Mapping

from squall.cluster.protocol.questions import TopologyState
from squall.ui.api.replies import Json

_LAG = re.compile(r"kafka\.partition\.(.+)/(\d+)/lag")


def lag_reply(topology: TopologyState) -> Json:
    reply = {}
    for component in topology.components:
        metrics = {name: value for task in component.tasks for name, value in task.metrics.items()}
        if "kafka.lag" in metrics:
            reply[component.id] = {
                "spoutId": component.id,
                "spoutType": "KAFKA",
                "spoutLagResult": _by_topic(metrics),
            }
    return reply


def _by_topic(metrics: Mapping[str, float]) -> Json:
    topics: Json = {}
    for match in filter(None, map(_LAG.fullmatch, metrics)):
        lag, committed = metrics[match[0]], metrics.get(match[0].removesuffix("lag") + "committed")
        if committed is not None:
            topics.setdefault(match[1], {})[match[2]] = {
                "consumerCommittedOffset": round(committed),
                "logHeadOffset": round(committed + lag),
                "lag": round(lag),
            }
    return topics
