"""The options of `FileSpout`."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta

from squall.connectors.files.text import codec_of
from squall.connectors.formats.cells import TYPES, is_type
from squall.connectors.formats.csv_layout import CsvOptions
from squall.connectors.formats.names import FileFormat, format_of
from squall.sdk.options import Feed, OptionError, Options, import_extra


class FileOptions(Options, frozen=True, kw_only=True):
    prefix = "file"

    path: Annotated[
        str | list[str] | None,
        "A glob, or a list of them. `**` stands for any folders. "
        "With a `format`, also a folder or a URL of fsspec's.",
    ] = None
    format: Annotated[
        Literal["auto", "text", "json", "csv", "parquet"] | None,
        "`text`, `json`, `csv`, `parquet`, or `auto` to go by each file's name. "
        "Unset: it emits `line`, `id` and `path`.",
    ] = None
    fields: Annotated[
        list[str] | None,
        "With a `format`, the members of each record to emit. Unset: the whole of it, as `record`.",
    ] = None
    storage: Annotated[
        dict[str, Any], "fsspec's options for the file system, such as `endpoint_url`."
    ] = {}
    encoding: Annotated[str, "The encoding of files that have no byte order mark."] = "utf-8"
    poll_secs: Annotated[
        float,
        Meta(gt=0),
        "How often it looks for new lines and files. For a URL, 2 seconds at least.",
    ] = 0.2
    last_line_secs: Annotated[
        Annotated[float, Meta(ge=0)] | None,
        "A last line that has had no line end for this long is emitted as it is. "
        "Unset: a log's waits until it is rotated, and a data file's for 5 seconds.",
    ] = None
    record_start: Annotated[
        str | None,
        "A regular expression that matches the start of a record's first line. "
        "Other lines, such as a stack trace's, are joined to the record before them.",
    ] = None
    last_record_secs: Annotated[
        float,
        Meta(ge=0),
        "With `record_start`, a file's last record is emitted when no line has come for this long.",
    ] = 5.0
    max_line_bytes: Annotated[
        int, Meta(ge=1), "A longer line becomes a dead letter, with its file and offset."
    ] = 3 << 20
    delimiter: Annotated[
        str | None, "CSV: the character between cells. Unset: a comma, semicolon, tab or bar."
    ] = None
    header_line: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        "CSV: the header's line, from 1. Unset: the first that is not empty or a title.",
    ] = None
    columns: Annotated[
        list[str] | None,
        "CSV: names for the columns. The file then has no header, unless `header_line` is set.",
    ] = None
    types: Annotated[
        dict[str, str],
        "CSV: by column, `int`, `float`, `decimal`, `bool`, `date`, `datetime`, or a format such "
        "as `%d/%m/%Y`. Other columns are text.",
    ] = {}
    decimal: Annotated[
        Literal[".", ","] | None,
        "CSV: the decimal mark. Unset: a number that could have either is refused.",
    ] = None
    totals: Annotated[
        Literal["skip", "keep"] | None,
        "CSV: what to do with a row of sums that begins with `Total`. Unset: it is refused.",
    ] = None

    @property
    def globs(self) -> list[str]:
        return [self.path] if isinstance(self.path, str) else self.path or []

    @property
    def formats(self) -> set[FileFormat]:
        """As far as the globs tell."""
        if self.format == "auto":
            return {format_of(each) or "text" for each in self.globs}
        return {self.format or "text"}

    @property
    def csv(self) -> CsvOptions:
        return CsvOptions._make(getattr(self, name) for name in CsvOptions._fields)

    def outputs(self) -> Sequence[str]:
        return (self.fields or ["record"]) if self.format else ("line", "id", "path")

    def import_libraries(self) -> None:
        """So that a missing one stops the task at its start, and not at its first file."""
        if "parquet" in self.formats:
            import_extra("pyarrow", "parquet")

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        self.need("path")
        is_log = not self.format or self.record_start
        for each in self.globs:
            is_file = "://" not in each and not each.endswith("/")
            if not each.strip() or "\0" in each or (is_log and not is_file):
                raise OptionError(
                    f"path takes local files, as in /var/log/*.log, not {each!r}. "
                    "A folder or a URL needs a format, and cannot have a record_start."
                )
        try:
            codec_of(self.encoding)
        except (LookupError, ValueError):
            raise OptionError(
                f"encoding cannot be {self.encoding!r}. It takes Python's name for UTF-16, UTF-32 "
                'or a superset of ASCII, such as "utf-8", "cp1252" or "utf-16-le".'
            ) from None
        try:
            re.compile(self.record_start or "")
        except re.error as error:
            raise OptionError(f"record_start is not a regular expression: {error}") from None
        if self.record_start and self.formats != {"text"}:
            raise OptionError("record_start is only for the format text")
        if self.fields is not None and (not self.fields or self.format in (None, "text")):
            raise OptionError("fields takes at least one name, and needs JSON, CSV or Parquet")
        self._check_csv()

    def _check_csv(self) -> None:
        given = [name for name, value in self.csv._asdict().items() if value]
        is_other = self.format != "auto" or all(map(format_of, self.globs))
        if given and is_other and "csv" not in self.formats:
            raise OptionError(f'{given[0]} is only for CSV. Set format="csv" if the files are that')
        if self.delimiter is not None and not re.fullmatch(r"[\x01-\t -!#-~]", self.delimiter):
            raise OptionError(f"delimiter is one ASCII character, and cannot be {self.delimiter!r}")
        if len(set(self.columns or ())) < len(self.columns or ()):
            raise OptionError(f"columns has a name twice: {self.columns}")
        for name, kind in self.types.items():
            if not is_type(kind):
                raise OptionError(
                    f"the type of {name} cannot be {kind!r}. "
                    f"It is one of {', '.join(TYPES)}, or a format such as %d/%m/%Y."
                )
