"""The autoscaler's advice and decisions as JSON, for REST and the CLI."""

from typing import Any

from squall.cluster.protocol.questions import BoltScaling, Scaling
from squall.cluster.store.records import Decision


def scaling_reply(scaling: Scaling) -> dict[str, Any]:
    return {
        "bolts": list(map(_bolt, scaling.bolts)),
        "decisions": list(map(_decision, scaling.decisions)),
    }


def _bolt(bolt: BoltScaling) -> dict[str, Any]:
    least, most = bolt.limits or (None, None)
    return {
        "boltId": bolt.component,
        "tasks": bolt.tasks,
        "autoscaled": bolt.limits is not None,
        "minTasks": least,
        "maxTasks": most,
        "advice": bolt.advice and _decision(bolt.advice),
    }


def _decision(decision: Decision) -> dict[str, Any]:
    return {
        "time": decision.time,
        "boltId": decision.component,
        "fromTasks": decision.before,
        "toTasks": decision.after,
        "cause": decision.cause,
        "reason": decision.reason,
    }
