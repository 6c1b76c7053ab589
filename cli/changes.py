"""Follows a topology that is starting or changing, and says how that ends."""

import time
from typing import Annotated, Any

import typer

from squall.cli.app import MOST, nimbus
from squall.cli.terminal import note, say
from squall.stream.errors import SquallError

Wait = Annotated[
    int | None,
    typer.Option(
        "--wait",
        "-w",
        min=0,
        max=MOST,
        metavar="SECONDS",
        help="The longest wait for tuples to finish. Default: the message timeout.",
    ),
]
_POLL_SECS = 0.1
_FAILOVER_SECS = 60.0
_SLOW_SECS = 5.0


def tell_of_shortage(summary: Any) -> None:
    if summary.sched_status:
        say(f"{summary.sched_status}.")


def _follow_change(context: typer.Context, name: str) -> tuple[Any, Any]:
    """The change is in the store, so it carries on under another leader, and so do we."""
    give_up_at = time.monotonic() + _FAILOVER_SECS
    while True:
        try:
            with nimbus(context) as client:
                while (status := client.getChangeStatus(name)).changing:
                    give_up_at = time.monotonic() + _FAILOVER_SECS
                    time.sleep(_POLL_SECS)
                return status, client.getTopologyInfoByName(name)
        except SquallError as error:
            if str(error) == f"{name} is not alive":
                raise
            if time.monotonic() > give_up_at:
                raise SquallError(
                    f"{error}\nThe change goes on when a Nimbus leads again."
                ) from None
            time.sleep(1)


def await_change(context: typer.Context, name: str, done: str) -> Any:
    """Return the topology's info."""
    status, info = _follow_change(context, name)
    if status.rollback_reason:
        raise SquallError(f"{name} did not start, and is back as it was. {status.rollback_reason}")
    if info.status == "KILLED":
        raise SquallError(f"{name} has been killed in the meantime")
    if workers := {(each.host, each.port) for each in info.executors}:
        say(f"{done} {name}: {len(info.executors)} executors on {len(workers)} worker(s).")
    else:
        say(f"{done} {name}, but it has not been tried, because it has no slot.")
    tell_of_shortage(info)
    return info


def await_start(context: typer.Context, name: str) -> None:
    from thriftpy2.thrift import TApplicationException

    slow_at, waiting = time.monotonic() + _SLOW_SECS, None
    with nimbus(context) as client:
        while True:
            try:
                status = client.getChangeStatus(name)
            except TApplicationException:  # Apache Storm cannot tell
                return
            waiting = [each for each in status.starting if waiting is None or each in waiting]
            if not waiting:
                say("Every task has started.")
                return
            if not client.getTopologySummaryByName(name).num_workers:
                raise SquallError(f"{name} has no slot to start in. It starts when one is free.")
            if status.crash:
                _refuse_if_failing(name, waiting, client.getTopologyInfoByName(name).errors)
            if time.monotonic() >= slow_at:
                slow_at = float("inf")
                note(f"Still starting: {', '.join(waiting)}. Ctrl-C only stops this wait.")
            time.sleep(_POLL_SECS / 2)


def _refuse_if_failing(name: str, waiting: list[str], errors: dict[str, list[Any]]) -> None:
    """A crash comes after the exception that caused it, so the latest two say most."""
    from squall.worker.journal import LAST_ERROR

    failing = [each for each in waiting if errors.get(each)]
    if failing:
        texts = [each.error for each in errors[failing[0]][1::-1]]
        texts = [text for text in texts if LAST_ERROR in text] or texts  # that one says both
        if len({text.split()[0] for text in texts if text}) == 1:
            texts = texts[-1:]
        raise SquallError(
            f"{', '.join(failing)} did not start.\n" + "\n".join(texts) + f"\n{name} keeps "
            f"trying. Mend it and `squall update`, or `squall kill {name}`."
        )
