"""Which task gets a stored tuple, now that its bolt may have another number of tasks."""

from squall.checkpoints.plan import Plan
from squall.checkpoints.records import DeadLetter
from squall.stream.groupings import chooser
from squall.stream.topology import Grouping, Input, Topology
from squall.stream.values import decode


def subscription_of(plan: Plan, component: str, source: str, stream: str) -> Input | None:
    """None if the topology no longer has that bolt, or the bolt that input."""
    inputs = plan.topology.component(component).inputs if component in plan.tasks else ()
    return next((e for e in inputs if (e.component, e.stream) == (source, stream)), None)


def tasks_for(
    plan: Plan, component: str, index: int, given: Input, payloads: list[bytes]
) -> list[int]:
    """The task for each of these tuples, which the task with that index once had."""
    tasks = plan.tasks[component]
    if given.grouping is Grouping.FIELDS:
        fields = plan.topology.component(given.component).streams[given.stream].fields
        choose = chooser(given, fields, tuple(tasks))
        return [choose(decode(each))[0] for each in payloads]
    return [tasks[0 if given.grouping is Grouping.GLOBAL else index % len(tasks)]] * len(payloads)


def replay_obstacle(letter: DeadLetter, topology: Topology | None) -> str | None:
    """Why the letter cannot be given to its bolt again. `topology` is None if it is not known."""
    if not letter.source:
        return f"[{letter.component}] could not emit it, so no bolt has had it"
    if topology is None:
        return None
    feeds = {(b.id, each.component, each.stream) for b in topology.components for each in b.inputs}
    if (letter.component, letter.source, letter.stream) not in feeds:
        return (
            f"[{letter.component}] no longer takes the stream {letter.stream} of [{letter.source}]"
        )
    fields = topology.component(letter.source).streams[letter.stream].fields
    if len(decode(letter.payload)) < len(fields):
        return f"it has fewer values than the fields {list(fields)}"
    return None
