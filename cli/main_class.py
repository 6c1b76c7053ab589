"""How a command line names a Java main class and its jars."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from squall.cli.config import client_conf_folder
from squall.stream.errors import SquallError

if TYPE_CHECKING:
    from squall.projects.java.client import Main
    from squall.projects.project import Choices

PASS_UNKNOWN_OPTIONS = {"ignore_unknown_options": True}  # they are the main class's

Jars = Annotated[str, typer.Option(metavar="FILE,...", help="Further jars that the code needs.")]
Artifacts = Annotated[
    str,
    typer.Option(
        metavar="GROUP:NAME:VERSION,...",
        help="The same, from Maven. Add ^GROUP:NAME to one to exclude a dependency of it.",
    ),
]


def main_of(
    jar: Path,
    name: str,
    arguments: list[str] | None,
    jars: str,
    artifacts: str,
    repositories: str = "",
    local_repository: Path | None = None,
    proxy: str = "",
) -> "Main":
    """The main class that a command line names. This fetches its artifacts."""
    from squall.cluster.host.java.maven import resolve
    from squall.projects.java.client import Main

    if proxy:
        raise SquallError("Artifacts are fetched with Maven: set the proxy in ~/.m2/settings.xml")
    where = [f"-Dmaven.repo.local={local_repository.absolute()}"] if local_repository else []
    found = resolve(_listed(artifacts), _listed(repositories), where) if artifacts else {}
    further = list(map(Path, _listed(jars)))
    return Main(jar, name, arguments or [], further, found, client_conf_folder())


def main_among(words: list[str], choices: "Choices", jars: str, artifacts: str) -> "Main | None":
    """For commands that take either a project's file, or a jar with a main class and arguments."""
    first, *rest = words or [""]
    if first.endswith((".jar", ".zip")):
        from squall.projects.java.flux import filter_options

        if not rest:
            raise SquallError(f"Name the main class too, as for `squall jar {first} CLASS ...`")
        filters = filter_options(choices.filter_file, choices.env_filter)
        return main_of(Path(first), rest[0], [*filters, *rest[1:]], jars, artifacts)
    if unknown := [each for each in words if each.startswith("-")]:
        raise typer.BadParameter(f"No such option: {unknown[0]}")
    if rest or jars or artifacts:
        extra = " ".join(rest) or "--jars and --artifacts"
        raise typer.BadParameter(f"Only a jar with a main class takes {extra}")
    return None


def _listed(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.split(","))))
