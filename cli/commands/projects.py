"""Commands that load a topology from a project's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from squall.cli import app as commands
from squall.cli.app import nimbus, options
from squall.cli.changes import (
    Wait,
    await_change,
    await_start,
    print_slot_shortage,
)
from squall.cli.main_class import PASS_UNKNOWN_OPTIONS, Artifacts, Jars, main_among
from squall.cli.terminal import say
from squall.cluster.settings.keys import Conf
from squall.stream.errors import SquallError

if TYPE_CHECKING:
    from squall.projects.flux.reader import Definition
    from squall.projects.java.client import Main
    from squall.projects.project import Choices

command = partial(commands.command, rich_help_panel="Run a project")

File = Annotated[
    Path | None,
    typer.Argument(help="A Python or Flux file. Default: this folder's only topology."),
]
Name = Annotated[str | None, typer.Option("--name", "-n", help="Use this as the topology's name.")]
Environment = Annotated[
    str | None,
    typer.Option("--env", help="One of a streamparse project's `envs`, or a key of `par` dicts."),
]
Filter = Annotated[
    Path | None,
    typer.Option("--filter", "-f", metavar="FILE", help="Flux: take each ${key} from this file."),
]
EnvFilter = Annotated[
    bool, typer.Option("--env-filter", "-e", help="Flux: take ${ENV-NAME} from the environment.")
]
JarOption = Annotated[
    Path | None,
    typer.Option("--jar", metavar="FILE", help="The jar with the topology's Java classes."),
]
RenameState = Annotated[
    list[str] | None,
    typer.Option(metavar="OLD=NEW", help="Give the state of component OLD to NEW. Repeatable."),
]
DropState = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Discard that component's state. Repeatable."),
]
UntilDone = Annotated[
    bool,
    typer.Option("--until-done", help="Read what the sources hold, close every window, and stop."),
]
KeepOpen = Annotated[
    bool, typer.Option("--keep-open", help="With --until-done, leave the last windows open.")
]


def _state_changes(renames: list[str] | None, drops: list[str] | None) -> Conf:
    rename: dict[str, str] = {}
    for each in renames or ():
        old, _, new = each.partition("=")
        if not (old and new):
            raise SquallError(f"--rename-state {each}: expected OLD=NEW")
        if rename.setdefault(old, new) != new or old in (drops or ()):
            raise SquallError(f"The state of [{old}] can be renamed or dropped only once")
    changes = {"rename": rename, "drop": drops or [], "id": os.urandom(8).hex()}
    return {"topology.state.changes": changes} if rename or drops else {}


def _job_conf(until_done: bool, keep_open: bool) -> Conf:
    if keep_open and not until_done:
        raise SquallError("--keep-open needs --until-done")
    flags = {"topology.until.done": until_done, "topology.keep.open": keep_open}
    return {key: True for key, is_set in flags.items() if is_set}


@command()
def init(folder: Annotated[Path, typer.Argument(help="The topology is named after it.")]) -> None:
    """Write a small Python project, with a test."""
    sources = {
        each.name.removesuffix(".txt").replace("gitignore", ".gitignore"): each
        for each in (files("squall.cli") / "starter").iterdir()
    }
    if taken := sorted(name for name in sources if (folder / name).exists()):
        raise SquallError(f"{folder} already has {', '.join(taken)}")
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in sources.items():
        (folder / name).write_bytes(source.read_bytes())
    say(f"Wrote {', '.join(sorted(sources))}. In {folder}, try `squall run` and `pytest`.")


@command()
def run(
    context: typer.Context,
    file: File = None,
    seconds: Annotated[
        float | None, typer.Option("--for", min=0, metavar="SECONDS", help="Stop after this long.")
    ] = None,
    reload: Annotated[bool, typer.Option("--reload", help="Restart when a file changes.")] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Stop at breakpoint(), and turn timeouts off.")
    ] = False,
    until_done: UntilDone = False,
    keep_open: KeepOpen = False,
    rename_state: RenameState = None,
    drop_state: DropState = None,
    name: Name = None,
    environment: Environment = None,
    filter_file: Filter = None,
    env_filter: EnvFilter = False,
    jar: JarOption = None,
) -> None:
    """Run a topology on a private cluster, showing its counts, logs and errors."""
    from squall.cli.run.runner import run
    from squall.projects.project import Choices

    choices = Choices(file, name, environment, filter_file, env_filter, jar)
    conf, overrides = options(context).for_private_cluster(), options(context).overrides
    if (rename_state or drop_state) and not overrides.get("topology.state.url"):
        raise SquallError(
            "A run starts with no state, so it has none to rename or drop. "
            "To use stored state, add -c topology.state.url=URL."
        )
    flags = _state_changes(rename_state, drop_state) | _job_conf(until_done, keep_open)
    run(choices, conf, overrides | flags, seconds, reload, debug)


@contextmanager
def _ready_to_send(
    context: typer.Context, choices: "Choices", flags: Conf
) -> Iterator[tuple[Any, "Definition", IO[bytes]]]:
    """Load and package the project, and connect to its Nimbus.

    If the project names a cluster, later calls of `nimbus(context)` connect to that cluster too.
    """
    from squall.cli.submit import load_checked
    from squall.projects.project import find_project

    project = find_project(choices, options(context).overrides)
    context.obj = options(context).with_project_cluster(project.client_conf)
    definition = load_checked(project, options(context).overrides | flags)
    with nimbus(context) as client, project.packaged(options(context).for_client()) as archive:
        yield client, definition, archive


@contextmanager
def _main_ready_to_send(
    context: typer.Context, main: "Main", name: str | None, flags: Conf
) -> Iterator[tuple[Any, "Definition", IO[bytes]]]:
    """The same for the topology that a main class would submit."""
    from squall.cli.jar import submissions_of, uploaded_dependencies

    found = submissions_of(options(context), main)
    named = [each for each in found if each.name == name] or found
    if len(named) > 1:
        raise SquallError(f"Choose with --name among {', '.join(each.name for each in found)}")
    [only] = named
    definition = only._replace(name=name or only.name, conf=only.conf | flags).as_definition()
    with (
        nimbus(context) as client,
        uploaded_dependencies(client, main, definition.original),
        main.jar.open("rb") as archive,
    ):
        yield client, definition, archive


@command()
def submit(
    context: typer.Context,
    file: File = None,
    inactive: Annotated[
        bool, typer.Option("--inactive", "-i", help="Start with the spouts stopped.")
    ] = False,
    wait: Annotated[bool, typer.Option(help="Wait until every task has started.")] = True,
    until_done: UntilDone = False,
    keep_open: KeepOpen = False,
    rename_state: RenameState = None,
    drop_state: DropState = None,
    name: Name = None,
    environment: Environment = None,
    filter_file: Filter = None,
    env_filter: EnvFilter = False,
    jar: JarOption = None,
) -> None:
    """Send a topology and its code to the cluster."""
    from squall.cli.progress import describe_guarantee
    from squall.cli.submit import submit
    from squall.projects.project import Choices

    choices = Choices(file, name, environment, filter_file, env_filter, jar)
    flags = _state_changes(rename_state, drop_state) | _job_conf(until_done, keep_open)
    with _ready_to_send(context, choices, flags) as (client, definition, archive):
        summary = submit(client, definition, archive, active=not inactive)
    say(f"Submitted {summary.name} as {summary.id}.")
    for line in describe_guarantee(summary):
        say(line)
    print_slot_shortage(summary)
    _drop_if_not_checkpointed(context, summary, definition, drop_state)
    if wait and definition.conf.get("topology.until.done"):
        from squall.cli.jobs import await_job

        await_job(context, summary)
    elif wait:
        await_start(context, summary.name)


@command(context_settings=PASS_UNKNOWN_OPTIONS)
def update(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE | JAR CLASS ARGUMENT...]",
            help="A Python or Flux file, or a jar and its main class.",
        ),
    ] = None,
    wait: Wait = None,
    rename_state: RenameState = None,
    drop_state: DropState = None,
    name: Name = None,
    environment: Environment = None,
    filter_file: Filter = None,
    env_filter: EnvFilter = False,
    jar: JarOption = None,
    jars: Jars = "",
    artifacts: Artifacts = "",
) -> None:
    """Replace a running topology's code and conf. Roll back if the new version does not start."""
    from squall.cli.progress import describe_guarantee
    from squall.cli.submit import arguments
    from squall.projects.project import Choices

    file = Path(words[0]) if words else None
    choices = Choices(file, name, environment, filter_file, env_filter, jar)
    flags = _state_changes(rename_state, drop_state)
    if main := main_among(words or [], choices, jars, artifacts):
        ready = _main_ready_to_send(context, main, name, flags)
    else:
        ready = _ready_to_send(context, choices, flags)
    with ready as (client, definition, archive):
        # Check that the topology exists before the upload, which may take long.
        before = client.getTopologySummaryByName(definition.name)
        client.updateTopology(*arguments(client, definition, archive), wait)
    await_change(context, definition.name, "Updated")
    with nimbus(context) as client:
        live = [each for each in client.getTopologySummaries() if each.id == before.id]
    for after in live:  # a job may have finished by now
        if (lines := describe_guarantee(after)) != describe_guarantee(before):
            say("\n".join(lines))
        _drop_if_not_checkpointed(context, after, definition, drop_state)


def _drop_if_not_checkpointed(
    context: typer.Context, summary: Any, definition: "Definition", drops: list[str] | None
) -> None:
    """Workers drop state with their first checkpoint, so none would in this topology."""
    if drops and not summary.checkpoints:
        from squall.cli.commands.state import drop_state

        drop_state(context, definition.name, definition.conf, drops)
