"""A project's requirements file, and the digest of all that an environment is built from."""

import hashlib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from squall.stream.errors import SquallError

PYPROJECT, LOCK = "pyproject.toml", "uv.lock"
_INCLUDED = ".txt", ".in", ".toml"  # files that may name further ones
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
    """Of the file, and of the files and folders of the project that it names."""
    total = hashlib.sha256(name.encode())
    root, seen = root.resolve(), set[Path]()
    for each in [name, LOCK, "uv.toml"]:
        for path in _sources(root, root / each, seen):
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            total.update(bytes(path.relative_to(root)) + b"\0" + content)
    return total.hexdigest()


def _sources(root: Path, path: Path, seen: set[Path]) -> Iterator[Path]:
    path = path.resolve()
    if path in seen or not path.is_relative_to(root):
        return
    seen.add(path)
    if path.is_dir():
        files = [each for each in sorted(path.rglob("*")) if each.is_file()]
        yield from (each for each in files if "__pycache__" not in each.parts)
    elif path.is_file():
        yield path
        for word in _paths_named(text_of(path)) if path.suffix in _INCLUDED else []:
            for base in dict.fromkeys([path.parent, root]):
                yield from _sources(root, base / word, seen)


def _paths_named(text: str) -> list[str]:
    """More than it names does no harm, but for a needless build."""
    words = _WORD.findall(re.sub(r"(?m)(^|\s)#.*", "", text))
    paths = [re.sub(r"^(-[rcef]|file:(//)?(\$PROJECT_ROOT/)?)", "", each) for each in words]
    return [each for each in paths if 0 < len(each) < 256]
