"""Commands that change and kill topologies."""

import json
import re
import subprocess
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from squall.cli import app as commands
from squall.cli.app import MAX_THRIFT_INT, Name, nimbus, options
from squall.cli.changes import Wait, await_change
from squall.cli.terminal import say
from squall.cluster.settings.keys import ClusterSettings, parse
from squall.projects.yaml_file import parse_yaml
from squall.stream.errors import SquallError

command = partial(commands.command, rich_help_panel="Manage topologies")


@command()
def restart(context: typer.Context, name: Name, wait: Wait = None) -> None:
    """Drain a topology, and restart all its tasks. Any -c settings are added to its conf."""
    with nimbus(context) as client:
        client.restartTopology(name, json.dumps(options(context).overrides), wait)
    await_change(context, name, "Restarted")


def _counts(words: list[str] | None) -> dict[str, int]:
    counts = {}
    for word in words or []:
        name, _, count = word.rpartition("=")
        if not (name and count.isdecimal() and int(count) <= MAX_THRIFT_INT):
            raise SquallError(f"{word}: expected COMPONENT=NUMBER")
        counts[name] = int(count)
    return counts


def _requests(text: str | None) -> dict[str, dict[str, float]] | None:
    try:
        given = parse_yaml(text or "{}", "-r")
        return msgspec.convert(given, dict[str, dict[str, float]], strict=False) or None
    except msgspec.ValidationError:
        raise SquallError('-r takes JSON such as {"count": {"cpu.pcore.percent": 50}}') from None


@command()
def rebalance(
    context: typer.Context,
    name: Name,
    workers: Annotated[
        int | None, typer.Option("--num-workers", "-n", min=1, max=MAX_THRIFT_INT)
    ] = None,
    executors: Annotated[
        list[str] | None, typer.Option("--executor", "-e", metavar="COMPONENT=N")
    ] = None,
    tasks: Annotated[
        list[str] | None, typer.Option(metavar="COMPONENT=N", help="This restarts its tasks.")
    ] = None,
    conf: Annotated[
        str, typer.Option("--topology-conf", "-t", metavar="JSON", help="This restarts every task.")
    ] = "{}",
    resources: Annotated[
        str | None,
        typer.Option(
            "--resources",
            "-r",
            metavar="JSON",
            help="What executors ask for, by component. This restarts every task.",
        ),
    ] = None,
    wait: Wait = None,
) -> None:
    """Drain a topology, and change its number of workers, executors or tasks."""
    from squall.thrift.idl import storm

    wanted, overrides = _counts(executors), parse_yaml(conf, "-t")
    if not isinstance(overrides, dict):
        raise SquallError("-t takes a JSON object")
    overrides_text = json.dumps(overrides | options(context).overrides)
    request = storm.RebalanceOptions(wait, workers, wanted, _requests(resources), overrides_text)
    with nimbus(context) as client:
        client.rebalanceTasks(name, request, _counts(tasks))
    info = await_change(context, name, "Rebalanced")
    running = Counter(each.component_id for each in info.executors)
    for component, count in wanted.items():
        if running and running[component] < count:
            say(
                f"{component} has {running[component]} tasks, so it got {running[component]} "
                f"executors, not {count}. To have {count}, add --tasks {component}={count}."
            )


@command()
def kill(
    context: typer.Context,
    names: Annotated[list[str], typer.Argument(help="The topologies' names.")],
    wait: Wait = None,
    ignore_errors: Annotated[
        bool, typer.Option("--ignore-errors", "-i", help="Skip topologies that are not running.")
    ] = False,
) -> None:
    """Stop a topology's spouts, and remove it as soon as its tuples have finished."""
    from squall.thrift.idl import storm

    unknown = []
    with nimbus(context) as client:
        for name in names:
            try:
                client.killTopologyWithOpts(name, storm.KillOptions(wait))
                say(f"Killed {name}.")
            except storm.NotAliveException as error:
                unknown.append(error.msg)
    if unknown and not ignore_errors:
        raise SquallError("; ".join(unknown))


@command()
def activate(context: typer.Context, name: Name) -> None:
    """Start a topology's spouts."""
    with nimbus(context) as client:
        client.activate(name)
    say(f"Activated {name}.")


@command()
def deactivate(context: typer.Context, name: Name) -> None:
    """Stop a topology's spouts."""
    with nimbus(context) as client:
        client.deactivate(name)
    say(f"Deactivated {name}.")


@command("set_log_level")
def set_log_level(
    context: typer.Context,
    name: Name,
    levels: Annotated[
        list[str] | None,
        typer.Option(
            "--log-setting", "-l", metavar="LOGGER=LEVEL[:SECONDS]", help="ROOT, or a component."
        ),
    ] = None,
    removed: Annotated[
        list[str] | None, typer.Option("--remove-log-setting", "-r", metavar="LOGGER")
    ] = None,
) -> None:
    """Set the log level of a topology's tasks. Without options, print the current levels."""
    from squall.thrift.idl import storm

    changes = {logger: storm.LogLevel(storm.LogLevelAction.REMOVE) for logger in removed or []}
    for word in levels or []:
        match = re.fullmatch(r"(.+)=(\w+)(?::(\d{1,9}))?", word)
        if match is None:
            raise SquallError(f"{word}: expected LOGGER=LEVEL or LOGGER=LEVEL:SECONDS")
        changes[match[1]] = storm.LogLevel(
            storm.LogLevelAction.UPDATE, match[2], int(match[3] or 0)
        )
    with nimbus(context) as client:
        client.setLogConfig(name, storm.LogConfig(changes))
        current = client.getLogConfig(name).named_logger_level
    for logger, level in current.items():
        seconds = level.reset_log_level_timeout_secs
        say(f"{logger}={level.target_log_level}" + (f" for {seconds} s" if seconds else ""))
    if not current:
        say("Everything is logged.")


@command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
def shell(
    context: typer.Context,
    folder: Annotated[
        Path, typer.Argument(help="It is zipped under its name, so call it resources.")
    ],
    program: Annotated[
        list[str], typer.Argument(help="Put -- before the program if it has a -c option.")
    ],
) -> None:
    """Upload a folder, then run a program with Nimbus's host and port and the upload's location."""
    from squall.projects.package import folder_contents, write_zip
    from squall.thrift.client import upload

    limit = parse(ClusterSettings, options(context).for_client()).max_code_bytes
    with nimbus(context) as client, tempfile.TemporaryFile() as archive:
        write_zip(folder_contents(folder, everything=True), folder.resolve().name, archive, limit)
        archive.seek(0)
        location, leader = upload(client, archive), client.getLeader()
    program = program[1:] if program[0] == "--" else program
    raise typer.Exit(subprocess.call([*program, leader.host, str(leader.port), location]))
