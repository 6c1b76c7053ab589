"""Where components may keep their state, as a worker tells its children."""

from pathlib import Path

from msgspec import Struct

from squall.cluster.host.files import file_name
from squall.cluster.settings.keys import LOOPBACK, ClusterSettings, SettingError, is_loopback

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
