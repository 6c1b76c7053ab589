"""A project's requirements file, and the digest of all that an environment is built from."""

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from squall.stream.errors import SquallError

PYPROJECT, LOCK = "pyproject.toml", "uv.lock"
_INCLUDED = ".txt", ".in", ".toml"  # files that may name further ones
_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_EXTRAS = re.compile(r"(?<![\w.-])squall\s*\[([^]]*)\]", re.I)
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


def text_of(path: Path) -> str:
    """Only to look for names in. uv reads the file itself, in UTF-16 too."""
    return path.read_bytes().replace(b"\0", b"").decode(errors="ignore").removeprefix("\ufeff")


def digest(root: Path, name: str) -> str:
    total = hashlib.sha256(name.encode())
    for path in sources(root, name):
        with (root / path).open("rb") as file:
            total.update(bytes(path) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def extras(root: Path, name: str) -> set[str]:
    """Those of Squall's that it asks for, as in `squall[kafka,sql]`."""
    texts = [text_of(root / each) for each in sources(root, name) if each.suffix in _INCLUDED]
    return extras_in(_COMMENT.sub("", "\n".join(texts)))


def extras_in(text: str) -> set[str]:
    lists = _EXTRAS.findall(text)
    return {word.lower() for each in lists for word in re.findall(r"[\w.-]+", each)}


def sources(root: Path, name: str) -> list[Path]:
    """The file, and the project's files that it names, also by their folder. Relative to `root`."""
    root, seen = root.resolve(), set[Path]()
    found = [path for each in (name, LOCK, "uv.toml") for path in _reach(root, root / each, seen)]
    return [each.relative_to(root) for each in found]


def _reach(root: Path, path: Path, seen: set[Path]) -> Iterator[Path]:
    path = Path(os.path.normpath(path))
    if path in seen or not path.is_relative_to(root):
        return
    seen.add(path)
    if os.path.isdir(path):  # noqa: PTH112 - unlike pathlib, it takes a word that is too long
        files = [each for each in sorted(path.rglob("*")) if each.is_file()]
        yield from (each for each in files if "__pycache__" not in each.parts)
    elif os.path.isfile(path):  # noqa: PTH113
        yield path
        for word in _paths_named(path) if path.suffix in _INCLUDED else []:
            for base in dict.fromkeys([path.parent, root]):
                yield from _reach(root, base / word, seen)


def _paths_named(file: Path) -> list[str]:
    """More than it names does no harm, but for a needless build."""
    text = text_of(file)
    if file.name == PYPROJECT:
        with suppress(ValueError):  # uv will say what is wrong
            content = tomllib.loads(text)
            tools, project = content.get("tool", {}), content.get("project", {})
            poetry = tools.get("poetry", {}).get("dependencies")
            text = json.dumps([project.get("dependencies"), tools.get("uv"), poetry], default=str)
    words = _WORD.findall(_COMMENT.sub("", text))
    paths = [re.sub(r"^(-[rcef]|file:(//)?(\$PROJECT_ROOT/)?)", "", each) for each in words]
    return list(filter(None, paths))
