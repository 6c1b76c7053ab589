"""The state changes that a client can request. Each returns the topology's new record."""

from msgspec.structs import replace

from squall.cluster.store.records import Change, Deployment, Program, Staged, Status
from squall.stream.errors import SquallError


def _check_not_killed(deployment: Deployment) -> None:
    if deployment.status is Status.KILLED:
        raise SquallError(f"{deployment.name} has been killed, and is only finishing its tuples")


def _deadline(deployment: Deployment, wait_secs: float | None, now: float) -> float:
    return now + (deployment.program.settings.message_timeout if wait_secs is None else wait_secs)


def set_active(deployment: Deployment, active: bool) -> Deployment:
    _check_not_killed(deployment)
    return replace(deployment, status=Status.ACTIVE if active else Status.INACTIVE)


def kill(deployment: Deployment, wait_secs: float | None, now: float) -> Deployment:
    kill_at = _deadline(deployment, wait_secs, now)
    return replace(
        deployment, status=Status.KILLED, kill_at=kill_at, staged=None, change=None, trial=None
    )


def check_can_change(deployment: Deployment) -> None:
    _check_not_killed(deployment)
    # A pending change to the same program only spreads it over new slots. Any other change does
    # that too, and so may replace it.
    is_changing = deployment.change and deployment.change.program != deployment.program
    if deployment.staged or is_changing or deployment.trial:
        raise SquallError(f"{deployment.name} is already being rebalanced or updated")


def change(
    deployment: Deployment, program: Program, wait_secs: float | None, now: float
) -> Deployment:
    """Start draining, so that `program` can take over."""
    check_can_change(deployment)
    deadline = _deadline(deployment, wait_secs, now)
    return replace(deployment, change=Change(program, deadline), rollback_reason=None)


def restart(
    deployment: Deployment, program: Program, wait_secs: float | None, now: float
) -> Deployment:
    """Like `change`, but restart every task even if `program` is the same."""
    program = replace(program, restarts=deployment.program.restarts + 1)
    return change(deployment, program, wait_secs, now)


def stage(
    deployment: Deployment, program: Program, wait_secs: float | None, now: float
) -> Deployment:
    """Have the supervisors build `program`. The restart begins when they have."""
    check_can_change(deployment)
    staged = Staged(program, wait_secs, now)
    return replace(deployment, staged=staged, change=None, rollback_reason=None)
