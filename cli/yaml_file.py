"""YAML as Storm's files use it: only what JSON can carry."""

import json
from pathlib import Path
from typing import Any

import yaml

from squall.stream.errors import SquallError


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Keys are text, as in JSON: `on` and `8080` stay as they were written."""
        self.flatten_mapping(node)
        return {
            self.construct_scalar(key): self.construct_object(value, deep)
            for key, value in node.value
        }


for _tag in "timestamp", "binary", "value":
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:set", lambda _, node: [k.value for k, _ in node.value])


class _TextLoader(_Loader):
    """Every scalar but null is the text that was written: `3.10` and `0755` stay as they are."""


for _tag in "bool", "int", "float":
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def parse_yaml(text: str | bytes, source: str, as_text: bool = False) -> Any:
    try:
        content = yaml.load(text, _TextLoader if as_text else _Loader)
        return json.loads(json.dumps(content))  # refuses an anchor that holds itself
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        if "\xa0" in (text if isinstance(text, str) else text.decode(errors="replace")):
            problem += ". It holds a non-breaking space, which YAML does not count as a space."
        raise SquallError(f"{source}{line}: not valid YAML: {problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError, KeyError) as error:
        raise SquallError(f"{source}: not valid YAML: {error}") from None


def read_mapping(path: Path, as_text: bool = False) -> dict[str, Any]:
    content = parse_yaml(path.read_bytes(), str(path), as_text)
    if not isinstance(content, dict | None):
        raise SquallError(f"{path} must hold `key: value` lines")
    return content or {}
