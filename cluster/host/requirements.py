"""Reads a project's requirements: which files they consist of, and which extras they ask for.

uv does the installing. This module only finds the files that an environment is built from, so that
they are uploaded and so that a change to any of them leads to a new environment.
"""

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from squall.stream.errors import SquallError

PYPROJECT, LOCK, UV_CONFIG = "pyproject.toml", "uv.lock", "uv.toml"
_LIST_SUFFIXES = ".txt", ".in"
_LOCAL_SOURCES = "path", "directory", "editable", "registry"  # the keys of a lock that hold paths
_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_WORD = re.compile(r"""[^\s"'=\[\],;#{}]+""")


def requirements_in(folder: Path) -> str | None:
    """The name of the file that lists what the code in `folder` needs."""
    if (folder / "requirements.txt").is_file():
        return "requirements.txt"
    if not (folder / PYPROJECT).is_file():
        return None
    try:
        content = tomllib.loads((folder / PYPROJECT).read_text("utf-8-sig"))
    except ValueError as error:
        raise SquallError(f"{folder / PYPROJECT}: not valid TOML: {error}") from None
    return PYPROJECT if "project" in content or "poetry" in content.get("tool", {}) else None


def lock_of(root: Path, name: str) -> Path | None:
    """The lock file that goes with the requirements file `name`, relative to `root`."""
    lock = Path(name).with_name(LOCK)
    return lock if Path(name).name == PYPROJECT and (root / lock).is_file() else None


def refuse_unread_indexes(root: Path, name: str) -> None:
    """uv ignores Poetry's and PDM's indexes, and would install public packages in their place."""
    if Path(name).name != PYPROJECT or (root / UV_CONFIG).is_file():
        return
    tools = _read_toml(root / name).get("tool", {})
    if tools.get("uv", {}).keys() & {"index", "index-url"}:
        return
    for tool in "poetry", "pdm":
        if tools.get(tool, {}).get("source"):
            raise SquallError(
                f"{name} names an index in [[tool.{tool}.source]], which uv does not read. Name it "
                "in [[tool.uv.index]] too, or export a requirements.txt with hashes."
            )


def digest(root: Path, name: str) -> str:
    total = hashlib.sha256(name.encode())
    for path in sources(root, name):
        with (root / path).open("rb") as file:
            total.update(bytes(path) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def listed(root: Path, name: str) -> list[Requirement]:
    """The requirements that apply to this Python, with those of the files that `name` includes."""
    found = []
    for path in sources(root, name):
        for line in _requirement_lines(root / path, is_list=path == Path(name)):
            with suppress(InvalidRequirement):  # an option, a path, or a mistake that uv reports
                found.append(Requirement(line))
    return [each for each in found if applies(each)]


def applies(requirement: Requirement, extra: str = "") -> bool:
    return not requirement.marker or requirement.marker.evaluate({"extra": extra})


def named(requirements: list[Requirement], library: str) -> list[Requirement]:
    return [each for each in requirements if canonicalize_name(each.name) == library]


def _requirement_lines(file: Path, is_list: bool) -> list[str]:
    if file.name == PYPROJECT:
        content = _read_toml(file)
        lines = list(map(str, content.get("project", {}).get("dependencies", [])))
        for library, details in _poetry_dependencies(content).items():
            extras = details.get("extras", []) if isinstance(details, dict) else []
            lines.append(f"{library}[{','.join(extras)}]")
        return lines
    if is_list or file.suffix in _LIST_SUFFIXES:
        text = re.sub(r"\\\r?\n", " ", _COMMENT.sub("", _text_of(file)))
        return [line.partition(" --")[0].strip() for line in text.splitlines()]
    return []


def sources(root: Path, name: str) -> list[Path]:
    """The files that the environment is built from, relative to `root`.

    They are the requirements file, uv's own files, and each file or folder that one of these names.
    """
    root, seen = root.resolve(), set[Path]()
    first = filter(None, [name, lock_of(root, name), UV_CONFIG])
    return [path.relative_to(root) for each in first for path in _reach(root, root / each, seen)]


def _reach(root: Path, path: Path, seen: set[Path]) -> Iterator[Path]:
    path = Path(os.path.normpath(path))
    if path in seen or not path.is_relative_to(root):
        return
    seen.add(path)
    if os.path.isdir(path):  # noqa: PTH112 - pathlib raises an error for a word that is too long
        files = [each for each in sorted(path.rglob("*")) if each.is_file()]
        yield from (each for each in files if "__pycache__" not in each.parts)
    elif os.path.isfile(path):  # noqa: PTH113
        yield path
        for word in _possible_paths(path):
            for base in dict.fromkeys([path.parent, root]):
                yield from _reach(root, base / word, seen)


def _possible_paths(file: Path) -> list[str]:
    """Every word that may be a path. A word that is none costs at most a needless build."""
    if file.name == LOCK:
        origins = [each.get("source", {}) for each in _read_toml(file).get("package", [])]
        paths = [each.get(key) for each in origins for key in _LOCAL_SOURCES]
        return [each for each in paths if each and each != "."]  # "." is the project itself
    if file.name == PYPROJECT:
        content = _read_toml(file)
        dependencies = content.get("project", {}).get("dependencies")
        uv_settings = content.get("tool", {}).get("uv")
        text = json.dumps([dependencies, uv_settings, _poetry_dependencies(content)], default=str)
    elif file.suffix in (*_LIST_SUFFIXES, ".toml"):
        text = _text_of(file)
    else:
        return []
    words = _WORD.findall(_COMMENT.sub("", text))
    paths = [re.sub(r"^(-[rcef]|file:(//)?(\$PROJECT_ROOT/)?)", "", each) for each in words]
    return list(filter(None, paths))


def _poetry_dependencies(pyproject: dict[str, Any]) -> Any:
    return pyproject.get("tool", {}).get("poetry", {}).get("dependencies", {})


def _text_of(path: Path) -> str:
    """Keeps the ASCII of UTF-8 and of UTF-16, which is enough to find names in."""
    return path.read_bytes().replace(b"\0", b"").decode(errors="ignore").removeprefix("\ufeff")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError:  # if the file matters, uv will say what is wrong with it
        return {}
