"""What to do so that this host's slots match its assignments."""

from collections.abc import Mapping
from typing import NamedTuple

from squall.cluster.state import Deployment


class Launch(NamedTuple):
    port: int
    deployment: Deployment


class Update(NamedTuple):
    port: int
    deployment: Deployment


class Stop(NamedTuple):
    port: int


def _program(deployment: Deployment) -> object:
    """What a worker cannot change without being restarted."""
    return deployment.id, deployment.code, deployment.topology, deployment.json_conf


def plan(
    desired: Mapping[int, Deployment], actual: Mapping[int, Deployment | None]
) -> list[Launch | Update | Stop]:
    """Both are by port. In `actual`, None is a worker that is stopping, and still has the port."""
    actions: list[Launch | Update | Stop] = [
        Launch(port, deployment) for port, deployment in desired.items() if port not in actual
    ]
    for port, running in actual.items():
        wanted = desired.get(port)
        if running is None or running == wanted:
            continue
        if wanted and _program(wanted) == _program(running):
            actions.append(Update(port, wanted))
        else:
            actions.append(Stop(port))
    return actions
