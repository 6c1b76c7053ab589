"""Derives a new program from a running one, for a rebalance, an update or a change of conf."""

import json
from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.keys import Conf
from squall.cluster.settings.resources import Resources, with_request
from squall.cluster.store.records import Program
from squall.nimbus import submission
from squall.stream.errors import InvalidTopologyError
from squall.stream.layout import components_by_task, lay_out, lay_out_again
from squall.stream.topology import Component, Topology

# Storm's CLI sends all of its -c options as overrides, including those that only say where Nimbus
# is. Keys with these prefixes are dropped.
_CLIENT_KEYS = ("nimbus.", "storm.")
_JOB_KEYS = "topology.until.done", "topology.keep.open"


def rebalanced(
    program: Program,
    workers: int | None,
    executors: Mapping[str, int],
    tasks: Mapping[str, int],
    overrides: Conf,
    requests: Mapping[str, Resources] | None = None,
) -> Program:
    """The program after a rebalance. Workers restart only for new conf or requests."""
    _check_counts(program.topology, executors, "executors")
    _check_counts(program.topology, tasks, "tasks")
    requests = requests or {}
    _check_counts(program.topology, dict.fromkeys(requests, 1), "resources")
    if workers is not None and workers <= 0:
        raise InvalidTopologyError("Number of workers must be greater than 0")
    before = Counter(components_by_task(program.executors).values())
    tasks = {name: count for name, count in tasks.items() if count != before[name]}
    topology = Topology(
        tuple(
            _with_request(_with_tasks(each, tasks.get(each.id)), requests.get(each.id))
            for each in program.topology.components
        )
    )
    own = submission.labels("", "", "")  # an override may not change the id, name or owner
    overrides = {
        key: each
        for key, each in overrides.items()
        if not key.startswith(_CLIENT_KEYS) and key not in own
    }
    kept = parse_json_conf(program.json_conf)
    if any(key.startswith("topology.state.") for key in overrides):
        kept.pop("topology.state.changes", None)  # those were meant for the state that it had
    conf = submission.topology_conf({}, json.dumps(kept | overrides))
    fresh = submission.program_of(topology, conf, program.code)
    if "topology.workers" not in overrides:
        fresh = replace(fresh, workers_wanted=program.workers_wanted)
    counts = Counter(components_by_task(fresh.executors).values())
    running = Counter(each.component for each in program.executors)
    # If a component had one executor per task, it still does with the new task count.
    wanted = {
        name: counts[name] if running[name] == before[name] else running[name] for name in counts
    }
    wanted |= executors
    # A Java bolt stores its state under its task id, so ids stay unless Storm's own tasks change.
    system = submission.system_tasks(topology, conf)
    if system == submission.system_tasks(topology, kept):
        laid_out, last_id = lay_out_again(program.executors, program.last_task_id, counts, wanted)
    else:
        laid_out, last_id = lay_out({**counts, **system}, wanted), 0
    return replace(
        fresh,
        executors=laid_out,
        last_task_id=last_id if counts != before else program.last_task_id,
        workers_wanted=workers or fresh.workers_wanted,
        restarts=program.restarts,
        java=program.java,
    )


def keeping_job_settings(program: Program, json_conf: str) -> str:
    """The conf for an update. A job stays a job, since a client may be waiting for its end."""
    kept = {
        key: each for key, each in parse_json_conf(program.json_conf).items() if key in _JOB_KEYS
    }
    return json.dumps(kept | parse_json_conf(json_conf))


def _check_counts(topology: Topology, counts: Mapping[str, int], what: str) -> None:
    known = sorted(each.id for each in topology.components)
    for name, count in counts.items():
        if name not in known:
            raise InvalidTopologyError(
                f"Invalid component {name}, valid values are {', '.join(known)}"
            )
        if count <= 0:
            raise InvalidTopologyError(f"Number of {what} of {name} must be greater than 0")


def _with_request(component: Component, amounts: Resources | None) -> Component:
    if not amounts:
        return component
    conf = with_request(parse_json_conf(component.json_conf), amounts)
    return replace(component, json_conf=json.dumps(conf))


def _with_tasks(component: Component, count: int | None) -> Component:
    if count is None:
        return component
    if component.stores_by_task:
        raise InvalidTopologyError(
            f"{component} is a Java stateful bolt, whose state is stored under its task ids. "
            "A new number of tasks would leave that state behind."
        )
    conf = parse_json_conf(component.json_conf) | {"topology.tasks": count}
    return replace(component, json_conf=json.dumps(conf), parallelism=component.parallelism or 1)
