"""Commands that print information about a cluster and change nothing."""

import json
import shlex
import time
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal

import typer

from squall.cli import app as commands
from squall.cli.app import AsJson, Name, nimbus, options, print_json, print_table
from squall.cli.terminal import say
from squall.cluster.settings.conf import with_defaults, with_paths
from squall.stream.errors import SquallError

command = partial(commands.command, rich_help_panel="Inspect")

_COLUMNS = {
    "Topology_name": "name",
    "Status": "status",
    "Num_tasks": "num_tasks",
    "Num_workers": "num_workers",
    "Uptime_secs": "uptime_secs",
    "Topology_Id": "id",
    "Owner": "owner",
    "Guarantee": "guarantee",
}


@command("list")
def list_topologies(context: typer.Context, as_json: AsJson = False) -> None:
    """List the cluster's topologies."""
    with nimbus(context) as client:
        topologies = client.getClusterInfo().topologies
    if as_json:
        print_json(list(map(_set_fields, topologies)))
    elif topologies:
        rows = [
            ["" if (cell := getattr(each, field)) is None else cell for field in _COLUMNS.values()]
            for each in topologies
        ]
        print_table(list(_COLUMNS), rows)
        for each in topologies:
            for remark in _remarks(each):
                say(f"{each.name}: {remark}")
    else:
        say("No topologies running.")


def _set_fields(struct: Any) -> dict[str, Any]:
    fields = {name: each for name, each in vars(struct).items() if each is not None}
    return {k: _set_fields(v) if hasattr(v, "thrift_spec") else v for k, v in fields.items()}


def _remarks(summary: Any) -> Iterator[str]:
    if summary.sched_status:
        yield f"{summary.sched_status}."
    if checkpoints := summary.checkpoints:
        yield from summary.weakened_by
        if checkpoints.problem:
            yield checkpoints.problem
        if count := checkpoints.dead_letters:
            command = shlex.join(["squall", "dead-letters", checkpoints.state_namespace])
            yield f"{count:,} dead letter(s), which `{command}` shows."


@command()
def monitor(
    context: typer.Context,
    name: Name,
    interval: Annotated[float, typer.Option("--interval", "-i", min=1, metavar="SECONDS")] = 4,
    component: Annotated[
        str | None, typer.Option("--component", "-m", help="Default: all.")
    ] = None,
    stream: Annotated[str, typer.Option("--stream", "-s")] = "default",
    watch: Annotated[Literal["emitted", "transferred"], typer.Option("--watch", "-w")] = "emitted",
    as_json: AsJson = False,
) -> None:
    """Print a stream's throughput, until Ctrl-C."""
    if not as_json:
        say(f"topology\tcomponent\tparallelism\tstream\ttime-diff ms\t{watch}\tthroughput (Kt/s)")
    with nimbus(context) as client:
        before, then = _totals(client, name, component, stream, watch), time.monotonic()
        while True:
            time.sleep(interval)
            totals, now = _totals(client, name, component, stream, watch), time.monotonic()
            for each, counts in totals.items():
                millis = round(1000 * (now - then))
                count = max(0, sum(counts) - sum(before.get(each, [])))
                row = {
                    "topology": name,
                    "component": each,
                    "parallelism": len(counts),
                    "stream": stream,
                    "millis": millis,
                    watch: count,
                    "thousands_per_second": round(count / millis, 3),
                }
                say(json.dumps(row) if as_json else "\t".join(map(str, row.values())))
            before, then = totals, now


def _totals(
    client: Any, name: str, component: str | None, stream: str, watch: str
) -> dict[str, list[int]]:
    """Return each executor's all-time count, grouped by component."""
    info = client.getTopologyInfoByName(name)
    if component is not None and component not in info.errors:
        raise SquallError(f"{name} has no component {component}. It has {', '.join(info.errors)}.")
    totals: dict[str, list[int]] = {}
    for executor in info.executors:
        if component in (None, executor.component_id):
            count = getattr(executor.stats, watch)[":all-time"].get(stream, 0)
            totals.setdefault(executor.component_id, []).append(count)
    return totals


@command("get-errors")
def get_errors(context: typer.Context, name: Name, as_json: AsJson = True) -> None:
    """Print each component's latest error, in Storm's JSON."""
    with nimbus(context) as client:
        errors = client.getTopologyInfoByName(name).errors
    latest = {component: each[0].error for component, each in errors.items() if each}
    print_json({"Topology Name": name, "Comp-Errors": latest})


def _print_value(conf: dict[str, Any], key: str) -> None:
    value = conf.get(key)
    say(f"{key}: {value if isinstance(value, str) else json.dumps(value)}")


@command()
def localconfvalue(context: typer.Context, key: str) -> None:
    """Print a setting's value on this host."""
    _print_value(with_defaults(with_paths(options(context).for_client())), key)


@command()
def remoteconfvalue(context: typer.Context, key: str) -> None:
    """Print a setting's value on the leading Nimbus."""
    with nimbus(context) as client:
        _print_value(json.loads(client.getNimbusConf()), key)
