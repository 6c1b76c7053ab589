"""Waits for a topology to start or to finish a change, and reports the outcome."""

import time
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from squall.cli.app import MAX_THRIFT_INT, nimbus
from squall.cli.terminal import note, say
from squall.stream.errors import SquallError

Wait = Annotated[
    int | None,
    typer.Option(
        "--wait",
        "-w",
        min=0,
        max=MAX_THRIFT_INT,
        metavar="SECONDS",
        help="The longest wait for tuples to finish. Default: the message timeout.",
    ),
]
_POLL_SECS = 0.1
FAILOVER_SECS = 60.0
_SLOW_SECS = 5.0

T = TypeVar("T")


class StartError(SquallError):
    """A component has failed before it ever started."""


def print_slot_shortage(summary: Any) -> None:
    if summary.sched_status:
        say(f"{summary.sched_status}.")


def follow(context: typer.Context, poll: Callable[[Any], T | None], final_error: str = "") -> T:
    """Call `poll` with a client until it returns a result, or raises `final_error`.

    A change is recorded in the store, so a new leader continues it. This waits through a failover.
    """
    give_up_at = time.monotonic() + FAILOVER_SECS
    while True:
        try:
            with nimbus(context) as client:
                while (result := poll(client)) is None:
                    give_up_at = time.monotonic() + FAILOVER_SECS
                    time.sleep(_POLL_SECS)
                return result
        except SquallError as error:
            if str(error) == final_error:
                raise
            if time.monotonic() > give_up_at:
                raise SquallError(
                    f"{error}\nThe change will continue when a Nimbus is the leader again."
                ) from None
            time.sleep(1)


def await_change(context: typer.Context, name: str, done: str) -> Any:
    """Wait for the change, and return the topology's info.

    `done` is the verb with which to report success, such as "Updated".
    """

    def ended(client: Any) -> tuple[Any, Any] | None:
        status = client.getChangeStatus(name)
        return None if status.changing else (status, client.getTopologyInfoByName(name))

    status, info = follow(context, ended, f"{name} is not alive")
    if status.rollback_reason:
        raise SquallError(
            f"The change has failed, and {name} is as it was. {status.rollback_reason}"
        )
    if info.status == "KILLED":
        raise SquallError(f"{name} has been killed in the meantime")
    if workers := {(each.host, each.port) for each in info.executors}:
        say(f"{done} {name}: {len(info.executors)} executors on {len(workers)} worker(s).")
    else:
        say(f"{done} {name}, but it has not started, because it has no slot.")
    print_slot_shortage(info)
    return info


def await_start(context: typer.Context, name: str) -> None:
    """Wait until every component has started once. Raise if one fails to start."""
    from thriftpy2.thrift import TApplicationException

    slow_at, waiting = time.monotonic() + _SLOW_SECS, None
    with nimbus(context) as client:
        while True:
            try:
                status = client.getChangeStatus(name)
            except TApplicationException:  # Apache Storm's Nimbus does not have this call
                return
            waiting = [each for each in status.starting if waiting is None or each in waiting]
            if not waiting:
                say("Every task has started.")
                return
            if not client.getTopologySummaryByName(name).num_workers:
                raise SquallError(f"{name} has no slot to start in. It starts when there is room.")
            if status.crash:
                _raise_if_failing(name, waiting, client.getTopologyInfoByName(name).errors)
            if time.monotonic() >= slow_at:
                slow_at = float("inf")
                note(f"Still starting: {', '.join(waiting)}. Ctrl-C only stops this wait.")
            time.sleep(_POLL_SECS / 2)


def _raise_if_failing(name: str, waiting: list[str], errors: dict[str, list[Any]]) -> None:
    """Show the last two errors, because the report of a crash follows the exception behind it."""
    from squall.worker.journal import LAST_ERROR

    failing = [each for each in waiting if errors.get(each)]
    if failing:
        texts = [each.error for each in errors[failing[0]][1::-1]]
        # A crash report that quotes the exception makes the exception's own entry redundant.
        texts = [text for text in texts if LAST_ERROR in text] or texts
        if len({text.split()[0] for text in texts if text}) == 1:
            texts = texts[-1:]
        raise StartError(
            f"{', '.join(failing)} did not start.\n" + "\n".join(texts) + f"\n{name} keeps "
            f"trying. Fix it and run `squall update`, or run `squall kill {name}`."
        )
