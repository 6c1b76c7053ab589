"""Which hooks a component's class defines, and whether any is `async def`."""

from collections.abc import Callable
from inspect import iscoroutinefunction, isfunction, unwrap
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_HOOKS = (
    *("initialize", "next_tuple", "ack", "fail", "activate", "deactivate", "close"),
    *("snapshot", "restore", "splits", "prepare", "commit", "abort"),
    *("process", "process_all", "process_batch", "process_tick", "call"),
)


def placeholder(hook: F) -> F:
    """Marks the hooks of a base class of which a subclass must define one."""
    vars(hook)["is_placeholder"] = True
    return hook


def _is_placeholder(member: object) -> bool:
    return getattr(member, "is_placeholder", False) is True


def overrides(kind: type, hook: str) -> bool:
    return not _is_placeholder(getattr(kind, hook))


def required_hooks(kind: type) -> list[str]:
    """The placeholders of the nearest base class that has any."""
    for base in kind.__mro__:
        members = vars(base).items()
        if hooks := [name for name, each in members if isfunction(each) and _is_placeholder(each)]:
            return hooks
    return []


def is_asynchronous(kind: type) -> bool:
    """It looks through decorators that use `functools.wraps`."""
    hooks = [getattr(kind, name) for name in _HOOKS if hasattr(kind, name)]
    return any(iscoroutinefunction(each) or iscoroutinefunction(unwrap(each)) for each in hooks)
