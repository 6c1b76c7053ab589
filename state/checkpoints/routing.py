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
        choose = chooser(given, fields, tuple(tasks), plan.topology.component(component).in_jvm)
        same = tasks[index % len(tasks)]
        return [same if _is_kryo(each) else choose(decode(each))[0] for each in payloads]
    return [tasks[0 if given.grouping is Grouping.GLOBAL else index % len(tasks)]] * len(payloads)


def _is_kryo(payload: bytes) -> bool:
    """Whether only Java can read its values. runtime/java/Payloads.java describes the form."""
    return payload.startswith(b" ")


def task_for_replay(plan: Plan, letter: DeadLetter) -> int | None:
    """None if the letter cannot be replayed."""
    if replay_obstacle(letter, plan.topology):
        return None
    if given := subscription_of(plan, letter.component, letter.source, letter.stream):
        return tasks_for(plan, letter.component, letter.task, given, [letter.payload])[0]
    tasks = plan.tasks[letter.component]
    return tasks[letter.task % len(tasks)]


def replay_obstacle(letter: DeadLetter, topology: Topology | None) -> str | None:
    """Why the letter cannot be given to its bolt again. `topology` is None if it is not known."""
    if letter.is_of_step:
        steps = {
            (c.id, name) for c in (topology.components if topology else ()) for name in c.streams
        }
        is_gone = topology and (letter.component, letter.stream) not in steps
        return f"[{letter.component}] no longer has the step {letter.stream}" if is_gone else None
    if not letter.source:
        return f"[{letter.component}] could not emit it, so no bolt has had it"
    if topology is None:
        return None
    feeds = {(b.id, each.component, each.stream) for b in topology.components for each in b.inputs}
    if (letter.component, letter.source, letter.stream) not in feeds:
        return (
            f"[{letter.component}] no longer takes the stream {letter.stream} of [{letter.source}]"
        )
    if _is_kryo(letter.payload) and not topology.component(letter.component).in_jvm:
        return f"its values are Java objects, and [{letter.component}] is no longer in Java"
    fields = topology.component(letter.source).streams[letter.stream].fields
    if len(decode(letter.payload)) < len(fields):
        return f"it has fewer values than the fields {list(fields)}"
    return None
