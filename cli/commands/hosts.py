"""Commands that list the cluster's hosts, take one out of service, and put it back."""

from functools import partial
from typing import Annotated, Any

import typer

from squall.cli import app as commands
from squall.cli.app import AsJson, nimbus, print_json, print_table
from squall.cli.changes import Wait, follow
from squall.cli.terminal import note, say
from squall.cluster.settings.resources import CPU, MEMORY, named
from squall.stream.errors import SquallError

command = partial(commands.command, rich_help_panel="Run a cluster")

Host = Annotated[str, typer.Argument(help="The host as `hosts` shows it, or a supervisor's id.")]


@command()
def hosts(context: typer.Context, as_json: AsJson = False) -> None:
    """List the supervisors, with their versions and how much of each is taken."""
    with nimbus(context) as client:
        supervisors, drained = client.getClusterInfo().supervisors, client.getDrainedHosts()
    rows = sorted(map(_host, supervisors), key=lambda row: (row["host"], row["id"]))
    away = [name for name in drained if not any(name in (r["host"], r["id"]) for r in rows)]
    if as_json:
        print_json(rows + [{"host": name, "status": "drained, down"} for name in away])
        return
    if rows:
        header = ["Host", "Status", "Version", "Slots", "CPU_%", "Memory_MB", "Other", "Id"]
        print_table(header, list(map(_cells, rows)))
    else:
        say("No supervisor is running.")
    for name in away:
        say(f"{name} is drained, and its supervisor is not running.")


def _host(summary: Any) -> dict[str, Any]:
    drained = "draining" if summary.num_used_workers else "drained"
    return {
        "host": summary.host,
        "id": summary.supervisor_id,
        "status": drained if summary.blacklisted else "active",
        "version": summary.squall_version,
        "slots": summary.num_workers,
        "used_slots": summary.num_used_workers,
        "capacity": summary.total_resources,
        "reserved": {CPU: summary.used_cpu, MEMORY: summary.used_mem}
        | summary.used_generic_resources,
    }


def _cells(row: dict[str, Any]) -> list[str]:
    def taken(name: str) -> str:
        amounts = row["reserved"].get(name, 0), row["capacity"].get(name, 0)
        return "/".join(f"{round(each, 3):.15g}" for each in amounts)

    others = " ".join(f"{name}={taken(name)}" for name in sorted(named(row["capacity"])))
    slots = f"{row['used_slots']}/{row['slots']}"
    facts = row["host"], row["status"], row["version"]
    return [*facts, slots, taken(CPU), taken(MEMORY), others, row["id"]]


@command()
def drain(context: typer.Context, host: Host, wait: Wait = None) -> None:
    """Move every worker off a host, after its topology's tuples finish, and give it no more."""
    moving: set[str] = set()

    def problems(client: Any) -> list[str] | None:
        """None while the drain goes on."""
        status = client.getDrainStatus(host)
        if not status.is_drained:
            return [f"{host} has been put back in the meantime"]
        if arrived := sorted(set(status.topologies) - moving):
            note(f"Moving {', '.join(arrived)}. Ctrl-C only stops this wait.")
            moving.update(arrived)
        if status.problems and len(status.problems) == len(status.topologies):
            advice = f"The workers move when there is room. `squall undrain {host}` cancels that."
            return [f"{host} is not empty.", *status.problems, advice]
        if status.topologies or status.workers:
            return None
        running = {each.name for each in client.getTopologySummaries() if each.num_workers}
        starts = {name: client.getChangeStatus(name) for name in sorted(moving & running)}
        if any(each.starting and not each.crash for each in starts.values()):
            return None
        return [
            f"{host} is empty, but {name} has not started again. {each.crash}"
            for name, each in starts.items()
            if each.starting
        ]

    with nimbus(context) as client:
        client.drainHost(host, wait)
    if found := follow(context, problems):
        raise SquallError("\n".join(found))
    say(f"Drained {host}. It gets no workers until `squall undrain {host}`.")


@command()
def undrain(context: typer.Context, host: Host) -> None:
    """Let a drained host take workers again."""
    with nimbus(context) as client:
        client.undrainHost(host)
    say(f"{host} takes workers again.")
