"""The formats of files, and the endings by which they are known."""

import re
from typing import Literal

FileFormat = Literal["text", "json", "csv", "parquet"]
USUAL_ENDINGS: dict[FileFormat, str] = {
    "text": ".txt",
    "json": ".jsonl",
    "csv": ".csv",
    "parquet": ".parquet",
}
_BY_ENDING: dict[str, FileFormat] = {
    **{ending: name for name, ending in USUAL_ENDINGS.items()},
    ".log": "text",
    ".json": "json",
    ".ndjson": "json",
    ".tsv": "csv",
    ".pq": "parquet",
    ".parq": "parquet",
}


def format_of(path: str) -> FileFormat | None:
    """By the last ending that names one, so `a.csv.gz` and `a.jsonl.1` have a format too."""
    endings = re.findall(r"\.[a-z]+", path.rpartition("/")[2].lower())
    return next((_BY_ENDING[each] for each in reversed(endings) if each in _BY_ENDING), None)
