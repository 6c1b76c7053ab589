"""Where a topology keeps its state, as far as its program tells."""

from contextlib import suppress

from squall.cluster.host.state_location import (
    Address,
    StateLocation,
    addresses_of,
    rows_elsewhere,
)
from squall.cluster.settings.conf import layered
from squall.cluster.settings.keys import SettingError
from squall.cluster.settings.masking import without_password
from squall.cluster.store.records import Deployment, Program, StatePlace


def addresses_in(program: Program, name: str) -> tuple[Address, dict[str, Address]]:
    components = program.topology.components
    confs = {each.id: layered(program.json_conf, each.json_conf) for each in components}
    return addresses_of(layered(program.json_conf), confs, name)


def home_of(program: Program, name: str) -> Address:
    """Where the topology's checkpoints are, unless only the supervisors' conf names a database."""
    return addresses_in(program, name)[0]


def place_of(deployment: Deployment, location: StateLocation) -> StatePlace | None:
    with suppress(SettingError):  # 0.1 stored some keys unchecked
        home, addresses = addresses_in(deployment.program, deployment.name)
        url = home.url and without_password(home.url)
        return StatePlace(home.namespace, url, rows_elsewhere(location, home, addresses))
    return None
