"""The options of `FileBolt` and `JsonLinesBolt`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from squall.cluster.settings.keys import TopologySettings, parse
from squall.connectors.files.systems import local_path
from squall.connectors.formats.compression import Compression
from squall.connectors.formats.names import FileFormat
from squall.connectors.sink import Eager
from squall.sdk.options import Feed, OptionError, Options


class JsonLinesOptions(Options, frozen=True, kw_only=True):
    prefix = "jsonl"

    folder: Annotated[
        str | None, "An absolute path, or a URL of fsspec's such as `s3://BUCKET/FOLDER`."
    ] = None
    fields: Annotated[list[str] | None, "The fields to write. Unset: all of them."] = None
    roll_bytes: Annotated[int, Meta(ge=1), "A file is finished at this size."] = 64 << 20
    roll_secs: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        "Or at this age. Unset: 300 on a local disk, and elsewhere a third of the message timeout.",
    ] = None
    storage: Annotated[
        dict[str, Any], "fsspec's options for the file system, such as `endpoint_url`."
    ] = {}
    eager: Eager = False

    @property
    def local(self) -> Path | None:
        return local_path(self.folder or "")

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        self.need("folder")
        if self.local and not self.local.is_absolute():
            raise OptionError(
                f"folder must be absolute, or {self.folder} would be removed with the topology"
            )
        for feed in feeds:
            self.check_feed(feed)
        if len(set(self.fields or ())) < len(self.fields or ()):
            raise OptionError(f"fields names a field twice: {self.fields}")
        if self.eager:
            self.check_time_to_ack(conf)

    def check_feed(self, feed: Feed) -> None:
        feed.positions(self.fields or (), "fields")

    def check_time_to_ack(self, conf: Mapping[str, Any]) -> None:
        """For a bolt that writes before it acks."""
        settings = parse(TopologySettings, dict(conf))
        longest = settings.message_timeout / 2
        if not self.local and settings.timeouts and (self.roll_secs or 0) > longest:
            raise OptionError(
                f"roll_secs can be {longest:g} at most, half of topology.message.timeout.secs: "
                "on this file system tuples are acked only when their file is finished"
            )


class FileBoltOptions(JsonLinesOptions, frozen=True, kw_only=True):
    prefix = "file.out"

    format: Annotated[FileFormat, "`json` (lines), `csv`, `parquet` or `text`."] = "json"
    compression: Annotated[
        Compression | None,
        "`gzip`, `bzip2`, `xz` or `zstd`. Parquet takes `gzip` or `zstd`, or else uses Snappy.",
    ] = None
    record_field: Annotated[
        str | None,
        "A field that holds the whole record, such as a dict. `fields` then names its members.",
    ] = None

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        super().check(feeds, conf)
        if self.format == "parquet" and self.compression in ("bzip2", "xz"):
            raise OptionError(f"Parquet takes the compression gzip or zstd, not {self.compression}")

    def check_feed(self, feed: Feed) -> None:
        if self.record_field:
            feed.positions([self.record_field], "record_field")
            return
        super().check_feed(feed)
        if self.format == "text" and len(self.fields or feed.fields) != 1:
            raise OptionError(
                f"the format text writes one field, and [{feed.component}] sends "
                f"{list(feed.fields)}. Name it in record_field."
            )
