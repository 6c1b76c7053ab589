"""The options that the SQL spout and bolt share."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from squall.cluster.settings.masking import redact
from squall.sdk.options import Feed, OptionError, Options


class TableOptions(Options, frozen=True, kw_only=True):
    url: Annotated[
        str | None,
        "`postgresql://USER@HOST/DATABASE`, `mysql://...`, `sqlite:////FOLDER/FILE`, "
        "or any other of SQLAlchemy's.",
    ] = None
    table: Annotated[str | None, "Its name, or `SCHEMA.NAME`."] = None

    def check(self, feeds: Sequence[Feed], conf: Mapping[str, Any]) -> None:
        self.need("url", "table")
        scheme, is_url, rest = str(self.url).strip().partition("://")
        if not is_url or scheme.lower().startswith("jdbc:"):
            raise OptionError(
                f"url cannot be {redact(self.url)}. It is like postgresql://USER@HOST/DATABASE."
            )
        if scheme.lower().startswith("sqlite") and not rest.startswith(("//", "/~")):
            raise OptionError(
                f"url needs an absolute path, as in sqlite:////FOLDER/FILE with four slashes: "
                f"{self.url} would be removed with the topology"
            )
