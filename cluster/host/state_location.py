"""Where components may keep their state, as a worker tells its children."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from squall.checkpoints.layout import StateChanges
from squall.checkpoints.plan import Plan
from squall.cluster.host.files import file_name
from squall.cluster.settings.keys import (
    LOOPBACK,
    ClusterSettings,
    SettingError,
    TopologySettings,
    is_loopback,
    parse,
)
from squall.cluster.settings.masking import without_password
from squall.stream.topology import Topology

STATE_VARIABLE = "SQUALL_STATE"


class StateLocation(Struct, frozen=True):
    """The default folder for state, and whether tasks can move between hosts."""

    folder: str | None = None  # set only if every worker of the cluster can reach it
    one_host: bool = False
    generation: tuple[int, int] | None = None  # increases with each new assignment of a task

    def url(self, given: str | None, namespace: str, component: str) -> str:
        """The URL of a component's state database.

        SQLite is refused on a cluster of several hosts, because the file would stay behind when its
        task moves.
        """
        if not given and self.folder:
            return f"sqlite:///{self.folder_of(namespace) / file_name(component)}.sqlite"
        if not given or (given.strip().lower().startswith("sqlite") and not self.one_host):
            raise SettingError(
                f"[{component}] keeps state, and on this cluster it may move to another host. "
                "Name a database that all hosts reach, in storm.yaml or the topology's conf:\n\n"
                "    topology.state.url: postgresql://USER@HOST/DATABASE"
            )
        return given

    def folder_of(self, namespace: str) -> Path:
        return Path(self.folder or "", file_name(namespace))


def state_location_in(
    settings: ClusterSettings, generation: tuple[int, int] | None = None
) -> StateLocation:
    if settings.zookeeper_servers:  # supervisors then share no folder
        return StateLocation(None, is_loopback(settings.hostname or LOOPBACK), generation)
    return StateLocation(str(settings.local_path / "state"), True, generation)


class Address(NamedTuple):
    url: str | None  # None for the cluster's own SQLite files
    namespace: str


class StorageSetup(Struct, frozen=True, tag=True):
    """What a worker's checkpoint storage needs to know."""

    topology: Topology
    components: dict[int, str]
    location: StateLocation
    home: Address  # of the checkpoints and dead letters
    addresses: dict[str, Address]  # of each component's keyed rows
    owner: str  # the topology's id
    changes: StateChanges


def address_of(conf: Mapping[str, Any], topology_name: str) -> Address:
    settings = parse(TopologySettings, conf)
    return Address(settings.state_url, settings.state_namespace or topology_name)


def addresses_of(
    conf: Mapping[str, Any], confs: Mapping[str, Mapping[str, Any]], name: str
) -> tuple[Address, dict[str, Address]]:
    """The address of a topology's checkpoints, and that of each component's rows.

    `conf` is the topology's, and `confs` has each component's laid over that.
    """
    addresses = {each: address_of(confs[each], name) for each in sorted(confs)}
    home = address_of(conf, name)
    url = home.url or next((each.url for each in addresses.values() if each.url), None)
    return home._replace(url=url), addresses


def rows_elsewhere(
    location: StateLocation, home: Address, addresses: Mapping[str, Address]
) -> dict[str, tuple[str, str]]:
    """By stored name, the URL and namespace of the rows that are not with the checkpoints."""
    found = {}
    for name, (url, namespace) in addresses.items():
        if (url, namespace) != home:
            with suppress(SettingError):  # that component cannot have stored anything
                found[name] = without_password(location.url(url, namespace, name)), namespace
    return found


def storage_setup(
    plan: Plan,
    conf: Mapping[str, Any],
    confs: Mapping[str, Mapping[str, Any]],
    location: StateLocation,
    name: str,
    owner: str,
) -> StorageSetup:
    home, addresses = addresses_of(conf, confs, name)
    changes = parse(TopologySettings, conf).state_changes
    components = dict(plan.components)
    return StorageSetup(plan.topology, components, location, home, addresses, owner, changes)
