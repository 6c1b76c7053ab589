"""Opens a task's stored state, and `Store`, which keeps values by name in it."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from squall.cluster.host.state_location import STATE_VARIABLE, StateLocation, address_of
from squall.sdk.component import Component
from squall.sdk.options import tasks_of
from squall.state.store import codec
from squall.state.store.database import Database, StateError, connect
from squall.state.store.scope import Changes, Scope, TaskShare


def open_database(component: Component, name: str) -> tuple[Database, TaskShare]:
    """The database with the rows that are stored under that name, and this task's share of them."""
    context = component.runtime_context
    if context.has_store:  # the second would take over the first one's lease
        raise StateError(
            f"[{component.component_name}] opens its state twice. A component may have one Store, "
            "and a stateful or windowed bolt none."
        )
    given = os.environ.get(STATE_VARIABLE, "{}")
    location = context.state_location or msgspec.json.decode(given, type=StateLocation)
    url, namespace = address_of(component.storm_conf, component.topology_name)
    tasks = len(tasks_of(component.context, component.component_name))
    database = connect(location.url(url, namespace, name))
    context.on_close(database.close)
    context.has_store = True
    component.log(f"Keeping state in {database.location}")
    return database, TaskShare(namespace, name, context.task_index, tasks, location.generation)


class Store:
    """Values by name that outlast the task, such as a spout's positions. A component has one."""

    def __init__(self, component: Component, _name: str = "") -> None:
        """In `initialize`. From then on, no earlier run of this task can save."""
        database, share = open_database(component, _name or component.component_name)
        self._scope = Scope(database, share, component.runtime_context.clock)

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
