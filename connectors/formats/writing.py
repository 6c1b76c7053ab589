"""Chooses a stager for a format, and turns staged lines into a finished file.

The file's name says which format and compression it has. So any task can finish it, whatever its
own options are.
"""

from collections.abc import Iterable, Iterator

import msgspec

from squall.connectors.formats.compression import ENDINGS, Compression, compressor
from squall.connectors.formats.names import USUAL_ENDINGS, FileFormat, format_of
from squall.connectors.formats.staging import CsvStager, JsonStager, Stager, TextStager

_STAGERS: dict[FileFormat, type[Stager]] = {
    "json": JsonStager,
    "csv": CsvStager,
    "text": TextStager,
}


def ending_of(name: FileFormat, compression: Compression | None) -> str:
    if name == "parquet":  # it compresses its columns itself
        return f".{compression}.parquet" if compression else ".parquet"
    return USUAL_ENDINGS[name] + (ENDINGS[compression] if compression else "")


def stager_for(name: FileFormat) -> Stager:
    if name == "parquet":
        from squall.connectors.formats.parquet_staging import ParquetStager

        return ParquetStager()
    return _STAGERS[name]()


def is_staged_as_it_is(name: str) -> bool:
    return name.endswith(USUAL_ENDINGS["json"])


def finished(name: str, lines: Iterable[bytes]) -> Iterator[bytes]:
    """The content of the file of that name, given its staged lines."""
    if (kind := format_of(name)) == "parquet":
        from squall.connectors.formats.parquet_staging import parquet_of

        codec = next((each for each in ENDINGS if name.endswith(ending_of(kind, each))), None)
        yield parquet_of(lines, codec)
        return
    chunks = lines if kind == "json" else _texts(lines)
    if compression := next((each for each in ENDINGS if name.endswith(ENDINGS[each])), None):
        packer = compressor(compression)
        yield from map(packer.compress, chunks)
        yield packer.flush()
    else:
        yield from chunks


def _texts(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Each line is a header and some text. The first one's header begins the file."""
    for at, (header, text) in enumerate(map(msgspec.json.decode, lines)):
        yield (text if at else header + text).encode()
