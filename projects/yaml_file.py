"""Reads YAML as Storm's parser does, and allows only the values that JSON can carry."""

import json
import re
from functools import cache
from typing import TYPE_CHECKING, Any

import yaml

from squall.stream.errors import SquallError

if TYPE_CHECKING:  # it is slow to import
    from importlib.resources.abc import Traversable

MOST_BYTES = 4 << 20
_MOST_VALUES = 1_000_000  # once aliases are expanded
_LONGEST_NUMBER = 4300  # Python's own limit on digits, which base-60 numbers would evade
_MOST_BRACKETS = 100  # open at once; each makes the scanner slower
_VALUE_CHARACTERS = 100  # a longer text counts as several values
# Storm's parser reads these as numbers, and PyYAML as text: 1e-3, 1.5e3, -.5
_FLOAT = re.compile(
    r"[-+]?(?:\d[\d_]*(?:\.[\d_]*)?(?=[eE])|\.\d[\d_]*)(?:[eE][-+]?\d+)?$", re.ASCII
)


class Written(str):
    """A number or boolean as it was written: in a command, `3.10` must not become `3.1`."""

    value: Any


def typed(content: Any) -> Any:
    return _settled(content, lambda each: each.value)


def as_text(content: Any) -> Any:
    return _settled(content, str)


def _settled(content: Any, settle: Any) -> Any:
    if isinstance(content, dict):
        return {str(key): _settled(value, settle) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_settled(each, settle) for each in content]
    return settle(content) if isinstance(content, Written) else content


class _Loader(yaml.SafeLoader):
    def scan_plain_spaces(self, indent: int, start_mark: yaml.Mark) -> Any:
        """Storm's parser also takes tabs here, as before a comment or at the end of a line."""
        length = 0
        while self.peek(length) in " \t":
            length += 1
        blanks = self.prefix(length)
        self.forward(length)
        breaks = super().scan_plain_spaces(indent, start_mark)
        return [blanks] if blanks and breaks == [] else breaks

    def fetch_flow_collection_start(self, kind: Any) -> None:
        if self.flow_level >= _MOST_BRACKETS:
            raise RecursionError
        super().fetch_flow_collection_start(kind)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Keys are text, as in JSON: `on` and `8080` stay as they were written."""
        if not isinstance(node, yaml.MappingNode):  # a `!!map` tag can be put on any node
            raise yaml.MarkedYAMLError(problem="expected a map", problem_mark=node.start_mark)
        self.flatten_mapping(node)
        return {
            self.construct_text(key): self.construct_object(value, deep)
            for key, value in node.value
        }

    def construct_document(self, node: yaml.Node) -> Any:
        if _count_values(node) > _MOST_VALUES:
            raise ValueError(f"its aliases make more than {_MOST_VALUES:,} values")
        return super().construct_document(node)

    def construct_text(self, node: Any) -> str:
        """JSON and Java escape a character beyond U+FFFF as two halves."""
        try:
            return self.construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            problem = "an escape gives half of a character"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_members(self, node: Any) -> list[str]:
        return list(self.construct_mapping(node))

    def construct_written(self, node: yaml.Node) -> Written:
        if len(node.value) > _LONGEST_NUMBER:
            raise ValueError(f"a number is longer than {_LONGEST_NUMBER:,} characters")
        scalar = Written(node.value)
        scalar.value = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        return scalar


def _count_values(root: yaml.Node) -> int:
    """An anchor that contains itself raises `RecursionError`."""

    @cache
    def count(node: yaml.Node) -> int:
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(count(key) + count(value) - 1 for key, value in node.value)
        if isinstance(node, yaml.SequenceNode):
            return 1 + sum(map(count, node.value))
        return 1 + len(node.value) // _VALUE_CHARACTERS

    return count(root)


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _FLOAT, list("-+.0123456789"))
for _tag in "str", "timestamp", "binary", "value":
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_text)
for _tag in "bool", "int", "float":
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_written)
_Loader.add_constructor("tag:yaml.org,2002:set", _Loader.construct_members)


def parse_written(text: str, source: str) -> Any:
    """Numbers and booleans come as `Written`, so the caller can choose value or text."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        if "\xa0" in text:
            problem += ". It holds a non-breaking space, which YAML does not count as a space."
        raise SquallError(f"{source}{line}: not valid YAML: {problem}") from None
    except RecursionError:
        raise SquallError(f"{source}: not valid YAML: it nests too deep, or holds itself") from None
    except (yaml.YAMLError, ValueError, KeyError, TypeError, IndexError, OverflowError) as error:
        raise SquallError(f"{source}: not valid YAML: {error}") from None


def parse_yaml(text: str, source: str) -> Any:
    return typed(parse_written(text, source))


def read_text(path: "Traversable") -> str:
    """The file may be in UTF-8, or in the UTF-16 that Windows tools write."""
    with path.open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise SquallError(f"{path} is larger than the limit of {MOST_BYTES:,} bytes")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise SquallError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None


def as_mapping(content: Any, source: object) -> dict[str, Any]:
    if not isinstance(content, dict | None):
        raise SquallError(f"{source} must hold `key: value` lines")
    return content or {}


def read_mapping(path: "Traversable") -> dict[str, Any]:
    return as_mapping(parse_yaml(read_text(path), str(path)), path)
