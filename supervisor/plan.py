"""What to do so that this host's slots match its assignments."""

from collections.abc import Mapping
from typing import NamedTuple

from squall.cluster.protocol.messages import WorkerSpec


class Launch(NamedTuple):
    spec: WorkerSpec


class Update(NamedTuple):
    spec: WorkerSpec


class Stop(NamedTuple):
    spec: WorkerSpec


def _identity(spec: WorkerSpec) -> object:
    deployment = spec.deployment
    return spec.slot, deployment.id, deployment.release, deployment.program.identity


def plan(
    desired: Mapping[int, WorkerSpec], actual: Mapping[int, WorkerSpec | None]
) -> list[Launch | Update | Stop]:
    """Compare the desired workers with the actual ones. Both are keyed by port.

    In `actual`, None is a worker that is stopping and still holds its port. A worker that needs a
    restart is only stopped here. A later plan launches the new one, once the port is free.
    """
    actions: list[Launch | Update | Stop] = [
        Launch(spec) for port, spec in desired.items() if port not in actual
    ]
    for port, running in actual.items():
        wanted = desired.get(port)
        if running is None or running == wanted:
            continue
        keeps_running = wanted and _identity(wanted) == _identity(running)
        actions.append(Update(wanted) if wanted and keeps_running else Stop(running))
    return actions
