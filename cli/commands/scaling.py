"""Shows what the autoscaler advises, and what it has decided."""

import time
from typing import TYPE_CHECKING

import typer

from squall.cli.app import AsJson, Name, command, nimbus, print_json, print_table
from squall.cli.terminal import say

if TYPE_CHECKING:
    from squall.cluster.store.records import Decision


@command(rich_help_panel="Inspect")
def scaling(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Show how many tasks each bolt should have, and the autoscaler's decisions."""
    from squall.ui.api.scaling import scaling_reply
    from squall.ui.client import Nimbus

    with nimbus(context) as client:
        found = Nimbus(client).scaling(name)
    if as_json:
        print_json(scaling_reply(found))
        return
    rows = [
        [
            each.component,
            each.tasks,
            each.advice.after if each.advice else "",
            "{} to {}".format(*each.limits) if each.limits else "off",
        ]
        for each in found.bolts
    ]
    print_table(["Bolt", "Tasks", "Advised", "Autoscaling"], rows)
    if advice := [each.advice for each in found.bolts if each.advice]:
        say("\nAdvice:")
        for each in advice:
            say(_describe(each))
    if found.decisions:
        say("\nDecisions:")
        for each in found.decisions:
            say(
                f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(each.time))} {_describe(each)}"
            )


def _describe(decision: "Decision") -> str:
    before, after = decision.before, decision.after
    step = f"stay at {before}" if before == after else f"go from {before} to {after}"
    return f"{decision.component}: {step} ({decision.cause}). {decision.reason}"
