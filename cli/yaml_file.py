"""YAML as Storm's files use it: only what JSON can carry."""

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


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise SquallError(f"{source}{line}: not valid YAML: {problem}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise SquallError(f"{source}: not valid YAML: {error}") from None


def read_mapping(path: Path) -> dict[str, Any]:
    content = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(content, dict | None):
        raise SquallError(f"{path} must hold `key: value` lines")
    return content or {}
