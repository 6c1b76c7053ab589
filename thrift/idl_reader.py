"""Builds thriftpy2's classes from the text of an IDL.

`thriftpy2.load` generates a parser at every call, which would slow every command's start. This
reads only the syntax that `storm.thrift` uses: no includes, constants, typedefs or default values,
and each type defined before its use. A test checks that both give the same classes.
"""

import re
from types import ModuleType
from typing import Any

from thriftpy2.thrift import TException, TPayload, TType, gen_init

_COMMENT = re.compile(r"//.*")
_DEFINITION = re.compile(r"(\w+) (\w+)(?: extends (\w+))? \{([^}]*)\}")
_FIELD = re.compile(r"(\d+): (?:(required|optional) )?(\w+(?:<.*?>+)?) (\w+)")
_MEMBER = re.compile(r"(\w+) = (\d+)")
_FUNCTION = re.compile(r"(\w+(?:<.*>)?) (\w+)\(([^)]*)\)(?:\s+throws \(([^)]*)\))?")

Spec = dict[int, tuple[Any, ...]]  # by field id, as in thriftpy2's `thrift_spec`


def read_idl(name: str, text: str) -> ModuleType:
    module = ModuleType(name)
    for kind, own_name, parent, body in _DEFINITION.findall(_COMMENT.sub("", text)):
        if kind == "enum":
            defined = _enum(own_name, body)
        elif kind == "service":
            defined = _service(module, own_name, parent, body)
        else:
            base = TException if kind == "exception" else TPayload
            defined = _struct(own_name, _fields(module, body), base)
        defined.__module__ = name
        setattr(module, own_name, defined)
    return module


def _enum(name: str, body: str) -> type:
    values = {member: int(value) for member, value in _MEMBER.findall(body)}
    names = {value: member for member, value in values.items()}
    return type(name, (), {**values, "_VALUES_TO_NAMES": names})


def _service(module: ModuleType, name: str, parent: str, body: str) -> type:
    base: Any = getattr(module, parent) if parent else object
    members: dict[str, Any] = {}
    functions = []
    for returned, function, arguments, thrown in _FUNCTION.findall(body):
        success = {} if returned == "void" else {0: _field(module, returned, "success", False)}
        result: Any = _struct(f"{function}_result", success | _fields(module, thrown))
        result.oneway = False
        for each in result, _struct(f"{function}_args", _fields(module, arguments)):
            members[each.__name__] = each
        functions.append(function)
    members["thrift_services"] = functions + getattr(base, "thrift_services", [])
    return type(name, (base,), members)


def _struct(name: str, spec: Spec, base: type = TPayload) -> type:
    def first_init(self: Any, *values: Any, **named: Any) -> None:
        """Compile the real `__init__` at its first use, because a command needs few of them."""
        gen_init(struct, default_spec=[(field[1], None) for field in spec.values()])
        struct.__init__(self, *values, **named)

    struct: Any = type(name, (base,), {"thrift_spec": spec, "__init__": first_init})
    return struct  # type: ignore[no-any-return]


def _fields(module: ModuleType, text: str) -> Spec:
    return {
        int(number): _field(module, kind, name, presence == "required")
        for number, presence, kind, name in _FIELD.findall(text)
    }


def _field(module: ModuleType, kind: str, name: str, is_required: bool) -> tuple[Any, ...]:
    found = _take_type(module, re.findall(r"\w+", kind))
    if isinstance(found, int):
        return found, name, is_required
    return found[0], name, found[1], is_required


def _take_type(module: ModuleType, words: list[str]) -> Any:
    """Remove one type from the front of `words`. Return its code, paired with its parts if any."""
    word = words.pop(0)
    if word == "map":
        return TType.MAP, (_take_type(module, words), _take_type(module, words))
    if word in ("list", "set"):
        return getattr(TType, word.upper()), _take_type(module, words)
    if word.islower():
        return getattr(TType, word.upper())
    defined = getattr(module, word)
    return TType.STRUCT if issubclass(defined, TPayload) else TType.I32, defined
