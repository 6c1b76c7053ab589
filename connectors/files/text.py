"""Tells from a file's first bytes whether it is text, and in which encoding. No IO."""

import codecs
import re

from squall.connectors.files.open_file import Head

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's mark, with which it begins
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Lines are decoded one by one, so a codec that expects a byte order mark would not do.
_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_BINARY_FORMATS = {
    b"PAR1\x15": "a Parquet file",
    b"Obj\x01": "an Avro file",
    b"ARROW1\0": "an Arrow file",
    b"SQLite format 3\0": "an SQLite database",
    b"%PDF-": "a PDF file",
}


def codec_of(encoding: str) -> str:
    """Raises `LookupError` unless the encoding has ASCII's line ends, in units of any width."""
    name = codecs.lookup(encoding).name
    name = _WITHOUT_BOM.get(name, name)
    if "\r\n".encode(name).replace(b"\0", b"") != b"\r\n":
        raise LookupError(encoding)
    return name


def is_wide(encoding: str) -> bool:
    """Whether it is UTF-16 or UTF-32, as opposed to a superset of ASCII."""
    return len("\n".encode(encoding)) > 1


def encoding_of(head: Head, default: str) -> tuple[str, int]:
    """The file's encoding, and the offset at which its text starts."""
    # A head leaves out leading zeros, but in big-endian text they are part of the first character.
    zeros = head.start if head.start < len(codecs.BOM_UTF32_BE) else 0
    for bom, name in _BOMS.items():
        if (bytes(zeros) + head.data).startswith(bom):
            return name, head.start - zeros + len(bom)
    return default, head.start - head.start % len("\n".encode(default))


def why_not_text(head: Head, default: str) -> str | None:
    for magic, name in _BINARY_FORMATS.items():
        if head.data.startswith(magic):
            return f"it is {name}, and not lines of text"
    encoding, start = encoding_of(head, default)
    if start > head.start:  # it has a byte order mark
        return None
    if is_wide(encoding):
        if b"\n" in head.data[:-1] and b"\0" not in head.data:
            return f"its line ends are not those of {encoding}, which the option encoding names"
    elif len(re.findall(b"\0+", head.data)) > 1:  # a crash can leave one run of zeros in a log
        return (
            "it has NUL bytes, so it is either binary or UTF-16 without a byte order mark. "
            'For the latter, set encoding="utf-16-le" or "utf-16-be"'
        )
    return None
