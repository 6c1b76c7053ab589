"""A task's way to its stored state."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from squall.cluster.host.state_location import PLACE_VARIABLE, Place
from squall.cluster.settings.keys import TopologySettings, parse
from squall.sdk.component import Component
from squall.sdk.options import tasks_of
from squall.state.store import codec
from squall.state.store.database import StateError, connect
from squall.state.store.scope import Changes, Scope, Seat


def open_scope(component: Component) -> Scope:
    port, name = component._squall_port, component.component_name
    if port.has_state:  # the second would take the lease from the first
        raise StateError(
            f"[{name}] opens its state twice. A component may have one Store, "
            "and a stateful or windowed bolt none."
        )
    place = port.place or msgspec.json.decode(os.environ.get(PLACE_VARIABLE, "{}"), type=Place)
    settings = parse(TopologySettings, component.storm_conf)
    namespace = settings.state_namespace or component.topology_name
    tasks = tasks_of(component.context, name)
    seat = Seat(namespace, name, tasks.index(component.task_id), len(tasks), place.generation)
    database = connect(place.url(settings.state_url, namespace, name))
    port.closers.append(database.close)
    component.log(f"Keeping state in {database.place}")
    scope = Scope(database, seat, port.clock)
    port.has_state = True
    return scope


class Store:
    """Values by name that outlast the task, such as a spout's positions. A component has one."""

    def __init__(self, component: Component) -> None:
        """In `initialize`. From then on, no earlier run of this task can save."""
        self._scope = open_scope(component)

    def owns(self, name: str) -> bool:
        """Each name belongs to one of the component's tasks, which alone should save it."""
        return self._scope.owns(codec.hash_of(codec.keys_of([[name]])[0]))

    def load(self, all_tasks: bool = False) -> dict[str, Any]:
        """The values of the names that it owns, or of all."""
        return {
            codec.values_of(key)[0]: codec.unpack(value)
            for page in self._scope.scan(all_tasks)
            for key, value in page.items()
        }

    def save(self, values: Mapping[str, Any], delete: Iterable[str] = ()) -> None:
        """All or nothing, and durable when it returns. Raises if the task has been replaced."""
        keys = codec.keys_of([[name] for name in values])
        put = zip(keys, map(codec.hash_of, keys), map(codec.packer(), values.values()), strict=True)
        self._scope.commit(Changes(list(put), codec.keys_of([[name] for name in delete])))
