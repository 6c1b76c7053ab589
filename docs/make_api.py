"""Prints api.md from the docstrings: `python docs/make_api.py > docs/api.md`."""

import ast
import inspect
from itertools import pairwise

import squall.flow
import squall.state
import squall.testing
from squall.flow.plan.builder import Builder
from squall.sdk.component import Component
from squall.sdk.specs import Declared
from squall.state.durable import DurableBolt
from squall.state.keyed.hooks import KeyedHooks
from squall.state.windows.window import WindowHooks
from squall.testing.testers import Tester

SECTIONS = {
    "Components": "Spout ReliableSpout Bolt BatchingBolt TicklessBatchingBolt Tuple Tuples",
    "Splits": "Split SplitState",
    "Topologies": "Topology Stream Grouping ShellSpout ShellBolt JavaSpout JavaBolt",
    "DRPC": "DRPCFunction DRPCSpout ReturnResults PrepareRequest JoinResult",
}
STATE = (
    "StatefulBolt Timer WindowedBolt Window Tumbling Sliding Session"
    " Store TransactionalBolt Transaction"
)
FLOW = "Flow Stream KeyedStream WindowedStream WindowResult KeyContext Files Kafka Sql"
HOOKS = {"StatefulBolt": [KeyedHooks], "WindowedBolt": [WindowHooks]}


def one_line(text: str) -> str:
    return " ".join(text.split())


def signature(function: ast.FunctionDef) -> str:
    for argument in [*function.args.args, *function.args.kwonlyargs]:
        argument.annotation = None
    del function.args.args[
        : not any(ast.unparse(d) == "staticmethod" for d in function.decorator_list)
    ]
    for rest in filter(None, [function.args.vararg, function.args.kwarg]):
        rest.annotation = None
    return f"({ast.unparse(function.args)})"


def rows(kind: type, title: str = "") -> list[tuple[str, str]]:
    (definition,) = ast.parse(inspect.getsource(kind)).body
    assert isinstance(definition, ast.ClassDef)
    found = []
    for node, after in pairwise([*definition.body, None]):
        if isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node)):
            if node.name == "__init__" and kind is not Component:
                found.append(((title or kind.__name__) + signature(node), text))
            elif not node.name.startswith("_"):
                is_property = "property" in map(ast.unparse, node.decorator_list)
                found.append((node.name + ("" if is_property else signature(node)), text))
        elif isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(after, ast.Expr):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            value = f" = {ast.unparse(node.value)}" if node.value else ""
            found.append((name + value, ast.literal_eval(after.value)))
    return found


def show(title: str, *kinds: type) -> None:
    print(f"\n### {title}\n\n{one_line(kinds[-1].__doc__ or '')}")
    if members := [row for kind in kinds for row in rows(kind, title if kind is Builder else "")]:
        print("\n| | |\n|---|---|")
        for name, text in members:
            print(f"| `{name}` | {one_line(text)} |")


def main() -> None:
    print(
        "# Python API\n\nImport these from `squall`. [Python topologies](python.md) explains them."
    )
    for section, names in SECTIONS.items():
        print(f"\n## {section}")
        if section == "Components":
            show("Every spout and bolt", Declared, Component)
        for name in names.split():
            show(name, getattr(squall, name))
    print("\n## squall.state\n\n[State and windows](state.md) explains these.")
    show("Every durable bolt", DurableBolt)
    for name in STATE.split():
        show(name, *HOOKS.get(name, []), getattr(squall.state, name))
    print("\n## squall.flow\n\n[Flows](flows.md) explains these. `options` are `name`, and either")
    print("`tasks` for a step that begins a component, or `concurrency` for one that is fused.")
    for name in FLOW.split():
        show(name, *([Builder] if name == "Flow" else []), getattr(squall.flow, name))
    print("\n## squall.testing")
    for name in squall.testing.__all__:
        kind = getattr(squall.testing, name)
        if inspect.isfunction(kind):
            call = f"`{name}({', '.join(inspect.signature(kind).parameters)})`"
            print(f"\n### {name}\n\n{call}: {one_line(kind.__doc__ or '')}")
        else:
            show(name, *([Tester] if issubclass(kind, Tester) else []), kind)


if __name__ == "__main__":
    main()
