"""Tells a local path from a URL, and finds fsspec's file system for the latter."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from squall.sdk.options import import_extra
from squall.stream.errors import SquallError


def local_path(text: str) -> Path | None:
    scheme, is_url, rest = text.strip().partition("://")
    if is_url and scheme not in ("file", "local"):
        return None
    return Path(rest if is_url else scheme).expanduser()


def file_system(url: str, storage: Mapping[str, Any]) -> tuple[Any, str]:
    """The file system, and the URL's path in it."""
    try:
        system, path = import_extra("fsspec", "files").url_to_fs(url.strip(), **storage)
    except ImportError as error:
        raise SquallError(f"fsspec lacks a package for {url.partition(':')[0]}: {error}") from None
    return system, path
