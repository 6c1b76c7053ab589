"""Whether the parts of a topology fit together."""

from collections import Counter

from squall.stream.errors import InvalidTopologyError
from squall.stream.stock import JOIN_RESULT, SIGNATURES, Signature
from squall.stream.topology import Component, Input, Topology


def validate(topology: Topology) -> None:
    """Raise `InvalidTopologyError`, naming the component and the cause, if they do not fit."""
    uses = Counter(component.id for component in topology.components)
    if repeated := sorted(name for name, count in uses.items() if count > 1):
        raise InvalidTopologyError(f"Duplicate component ids: [{', '.join(repeated)}]")
    if not any(component.role == "spout" for component in topology.components):
        raise InvalidTopologyError("The topology has no spout, so nothing would ever run")
    by_id = {component.id: component for component in topology.components}
    for component in topology.components:
        problems = [_own_problem(component)]
        problems += [_input_problem(each, by_id) for each in component.inputs]
        if component.stock and not any(problems):
            problems.append(_stock_problem(component, SIGNATURES[component.stock], by_id))
        if problem := next(filter(None, problems), None):
            raise InvalidTopologyError(f"{component} {problem}")


def _own_problem(component: Component) -> str | None:
    if not component.id or component.id.startswith("__"):
        return "is not a valid component id: it must not be empty or start with __"
    if not component.stock and not (component.argv and component.argv[0].strip()):
        return "has no command to run"
    if any("\0" in argument for argument in component.argv):
        return "has a NUL character in its command"
    if component.role == "spout" and component.inputs:
        return "declares inputs, which a spout may not"
    for name, stream in component.streams.items():
        if name.startswith("__"):
            return f"declares stream [{name}], but ids that start with __ are reserved"
        if len(set(stream.fields)) < len(stream.fields):
            return f"declares a field twice in stream [{name}]: {list(stream.fields)}"
    return None


def _input_problem(subscription: Input, by_id: dict[str, Component]) -> str | None:
    source = by_id.get(subscription.component)
    if source is None:
        return f"subscribes from non-existent component [{subscription.component}]"
    stream = source.streams.get(subscription.stream)
    where = f"stream [{subscription.stream}] of component [{source.id}]"
    if stream is None:
        return f"subscribes from non-existent {where}, which declares {sorted(source.streams)}"
    if missing := [field for field in subscription.fields if field not in stream.fields]:
        return f"groups by non-existent fields {missing}: {where} has {list(stream.fields)}"
    return None


def _stock_problem(
    component: Component, signature: Signature, by_id: dict[str, Component]
) -> str | None:
    if component.role != signature.role:
        return f"is {component.stock}, which is a {signature.role}"
    if len(component.argv) != len(signature.arguments):
        takes = " and ".join(signature.arguments) or "no argument"
        return f"is {component.stock}, which takes {takes}"
    for name, stream in component.streams.items():
        fields = signature.streams.get(name)
        if fields and len(fields) != len(stream.fields):
            return f"must declare {len(fields)} fields in stream [{name}], such as {list(fields)}"
    if signature.role == "spout" and not signature.streams.keys() <= component.streams.keys():
        return f"must declare the streams {list(signature.streams)}"
    for each in component.inputs:
        if len(by_id[each.component].streams[each.stream].fields) < signature.reads:
            return f"reads {signature.reads} fields, and gets fewer from [{each.component}]"
    sources = {each.component for each in component.inputs}
    if component.stock == JOIN_RESULT and component.argv[0] not in sources:
        return f"takes return-info from [{component.argv[0]}], but does not subscribe to it"
    return None
