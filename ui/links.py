"""The pages' URLs. A page that Storm also has keeps Storm's URL, so that bookmarks still work."""

from urllib.parse import quote, urlencode


def _link(path: str, **query: object) -> str:
    return f"{path}?{urlencode({key: each for key, each in query.items() if each is not None})}"


def topology(topology_id: str) -> str:
    return _link("/topology.html", id=topology_id)


def component(topology_id: str, name: str) -> str:
    return _link("/component.html", id=name, topology_id=topology_id)


def supervisor(supervisor_id: str) -> str:
    return _link("/supervisor.html", id=supervisor_id)


def logs(**query: object) -> str:
    return _link("/logs.html", **query)


def tap(topology_id: str, name: str | None = None, stream: str | None = None) -> str:
    return _link("/tap.html", topology=topology_id, component=name, stream=stream)


def scaling(topology_id: str) -> str:
    return _link("/scaling.html", id=topology_id)


def checkpoints(topology_id: str) -> str:
    return _link("/checkpoints.html", id=topology_id)


def dead_letters(topology_id: str, step: str | None = None, after: int | None = None) -> str:
    return _link("/dead-letters.html", id=topology_id, step=step, after=after)


def state(topology_id: str, **query: object) -> str:
    return _link("/state.html", id=topology_id, **query)


def change_letters(topology_id: str, action: str, **query: object) -> str:
    return _link(f"{api(topology_id)}/dead-letters/{action}", **query)


def api(topology_id: str) -> str:
    return f"/api/v1/topology/{quote(topology_id, safe='')}"
