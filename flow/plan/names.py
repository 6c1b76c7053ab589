"""Names for the steps that were given none.

State is stored under its step's name, so an edit elsewhere in the file must not change that name.
It therefore comes only from the step itself: its kind, its own functions, its window, and the
source that its first input comes from. A function counts by its name, and a lambda by the names
and constants that it uses. If two such steps come out alike, the user must name one. Numbering
them would give one the other's state when they change places.

Steps without state are numbered, as `map` and `map-2`, so an edit elsewhere can change their names.
A dead letter therefore also holds its step's `Identity`, by which a replay finds the step again.
"""

import dis
import re
from collections.abc import Iterator, Sequence
from functools import partial
from inspect import unwrap
from itertools import count
from operator import attrgetter, itemgetter, methodcaller
from types import CodeType
from typing import Any, NamedTuple
from zlib import crc32

from squall.flow.plan.steps import (
    Foreign,
    Keyed,
    Process,
    Read,
    Running,
    Serve,
    Step,
    Windows,
    Write,
)
from squall.sdk.specs import mistake
from squall.stream.topology import DEFAULT_STREAM

_VALID = re.compile(r"[^\W_][\w.-]{0,99}")
_SIMPLE = str, int, float
# These would clash with the streams and components that Squall adds.
_RESERVED = re.compile(rf"{DEFAULT_STREAM}|to-.*|.*-(right|out|requests|results)")


def slug(text: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", text))[:40]


def check_name(name: object) -> None:
    if name is not None and not (isinstance(name, str) and _VALID.fullmatch(name)):
        raise mistake(f"a step's name has letters, digits, `_`, `.` and `-`, and is not {name!r}")
    if isinstance(name, str) and _RESERVED.fullmatch(name):
        raise mistake(f"Squall uses names like {name} for its own components and streams")


def _words_of_code(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in dis.get_instructions(code):
        if each.opname in ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST"):
            if isinstance(each.argval, CodeType):
                yield from _words_of_code(each.argval)
            value = each.argval  # Python 3.14 makes one constant of a slice's bounds
            parts = [value.start, value.stop, value.step] if isinstance(value, slice) else [value]
            yield from (repr(part) for part in parts if isinstance(part, _SIMPLE))


def _words(function: Any) -> list[str]:
    """What tells a function from others, and is the same in every process."""
    function = unwrap(function) if callable(function) else function
    if function is None or isinstance(function, (*_SIMPLE, itemgetter, attrgetter, methodcaller)):
        return [repr(function)]
    if isinstance(function, partial):
        parts = function.func, *function.args, *function.keywords.values()
        return [word for each in parts for word in _words(each)]
    name = getattr(function, "__name__", type(function).__name__)
    # Steps that a loop has made differ only in what their functions have captured.
    captured = [cell.cell_contents for cell in _filled(getattr(function, "__closure__", None))]
    captured += getattr(function, "__defaults__", None) or ()
    own = sorted(set(_words_of_code(function.__code__))) if name == "<lambda>" else [name]
    return own + [repr(each) for each in captured if isinstance(each, _SIMPLE)]


def _filled(cells: Sequence[Any] | None) -> list[Any]:
    return [each for each in cells or () if each != type(each)()]


def _keyed_name(step: Keyed, source: str) -> str:
    functions = [*(each.function for each in step.keys), step.function]
    words = [source]
    if isinstance(step, Running | Windows):
        functions += step.aggregate.functions
    if isinstance(step, Windows):
        words += map(str, (step.shape.size, step.shape.slide, step.shape.counted))
    if isinstance(step, Process):
        functions.append(step.on_record)
    if len(step.parents) > 1:
        words.append(_usual_name(_root(step.parents[1])))
    words += [word for each in functions for word in _words(each)]
    return f"{step.kind}-{_digest(words)}"


def _digest(words: Sequence[str]) -> str:
    return f"{crc32(' '.join(words).encode(errors='replace')) % 16**5:05x}"


def _root(step: Step) -> Step:
    return _root(step.parents[0]) if step.parents else step


def _usual_name(step: Step) -> str:
    if step.name:
        return step.name
    if isinstance(step, Read):
        return f"read-{slug(step.source.label)}".rstrip("-")
    if isinstance(step, Write):
        return f"write-{slug(step.sink.label)}".rstrip("-")
    if isinstance(step, Foreign):
        return step.spec.name or step.spec.kind.__name__
    if isinstance(step, Serve):
        return f"serve-{slug(step.function_name)}"
    own = getattr(step.function, "__name__", "")
    return own if _VALID.fullmatch(own) and not _RESERVED.fullmatch(own) else step.kind


def _must_keep_name(step: Step) -> bool:
    """Whether it stores a position in files, topics or a table."""
    return isinstance(step, Read) and bool(step.source.reader().spout)


class Identity(NamedTuple):
    """What tells a step from the others that would have the same name but for their numbers."""

    usual_name: str
    namesakes: int  # how many steps have that usual name
    digest: str  # of its function, or of where it writes; empty if a namesake has the same


def _digest_of_work(step: Step) -> str:
    code = getattr(step.function, "__code__", None)
    words = [*_words(step.function), code.co_code.hex() if code else ""]
    if isinstance(step, Write):
        words += [each for each in step.sink.writer().options.values() if isinstance(each, str)]
    return _digest(words)


def identity_of(step: Step, steps: Sequence[Step]) -> Identity:
    usual, digest = _usual_name(step), _digest_of_work(step)
    digests = [_digest_of_work(each) for each in steps if _usual_name(each) == usual]
    return Identity(usual, len(digests), digest if digests.count(digest) == 1 else "")


def names_of(steps: Sequence[Step]) -> dict[Step, str]:
    """Each step comes after its parents."""
    names: dict[Step, str] = {}
    owners: dict[str, Step] = {}

    def give(step: Step, name: str) -> None:
        if (other := owners.setdefault(name, step)) is not step:
            if step.name:
                raise mistake(f"the step at {other.where} is called {name} too", step.where)
            raise mistake(
                f"this {step.kind} is so like the one at {other.where} that Squall could not tell "
                'their stored state apart. Give the newer one a name, as in name="second".',
                step.where,
            )
        names[step] = name

    for step in steps:
        if step.name:
            give(step, step.name)
    for step in steps:
        if step not in names and _must_keep_name(step):
            give(step, _usual_name(step))
    for step in (each for each in steps if each not in names):
        usual = _usual_name(step)
        if isinstance(step, Keyed):
            is_served = isinstance(step, Serve)
            give(step, usual if is_served else _keyed_name(step, names[_root(step)]))
        else:
            numbered = (f"{usual}-{n}" if n > 1 else usual for n in count(1))
            give(step, next(each for each in numbered if each not in owners))
    return names
