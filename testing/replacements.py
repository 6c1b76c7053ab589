"""Python classes in place of some of a topology's components."""

from collections.abc import Mapping

from msgspec.structs import replace

from squall.cluster.settings.conf import gathering
from squall.stream.errors import SquallError
from squall.stream.topology import PYTHON_COMMAND, Topology


def with_replacements(topology: Topology, classes: Mapping[str, str]) -> Topology:
    """Each class keeps the streams, inputs and conf of the component that it replaces."""
    if unknown := classes.keys() - {each.id for each in topology.components}:
        raise KeyError(f"There is no component [{min(unknown)}] to replace")
    components = tuple(
        replace(each, argv=(PYTHON_COMMAND, classes[each.id]), stock=None)
        if each.id in classes
        else each
        for each in topology.components
    )
    for each in components:
        if not each.stock and each.argv[0] != PYTHON_COMMAND:
            raise SquallError(f"{each} is not a Python class. Name one for it in `replace`.")
    if bolts := gathering(topology):
        raise SquallError(f"[{bolts[0]}] sets topology.drpc.gather, which needs a real cluster")
    return Topology(components)
