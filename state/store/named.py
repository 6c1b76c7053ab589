"""Opens a task's stored state, and `Store`, which keeps values by name in it."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from squall.cluster.host.state_location import STATE_VARIABLE, StateLocation
from squall.cluster.settings.keys import TopologySettings, parse
from squall.sdk.component import Component
from squall.sdk.options import tasks_of
from squall.state.store import codec
from squall.state.store.database import StateError, connect
from squall.state.store.scope import Changes, Scope, TaskShare


def open_scope(component: Component) -> Scope:
    context, name = component.runtime_context, component.component_name
    if context.has_store:  # the second would take over the first one's lease
        raise StateError(
            f"[{name}] opens its state twice. A component may have one Store, "
            "and a stateful or windowed bolt none."
        )
    location = context.state_location or msgspec.json.decode(
        os.environ.get(STATE_VARIABLE, "{}"), type=StateLocation
    )
    settings = parse(TopologySettings, component.storm_conf)
    namespace = settings.state_namespace or component.topology_name
    tasks = tasks_of(component.context, name)
    share = TaskShare(
        namespace, name, tasks.index(component.task_id), len(tasks), location.generation
    )
    database = connect(location.url(settings.state_url, namespace, name))
    context.on_close(database.close)
    component.log(f"Keeping state in {database.location}")
    scope = Scope(database, share, context.clock)
    context.has_store = True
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
