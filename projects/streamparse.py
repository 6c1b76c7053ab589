"""The layout and `config.json` of a streamparse project."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from squall.cluster.settings.keys import Conf
from squall.stream.errors import SquallError

CONFIG = "config.json"
CODE = "src"


class Environment(Struct):
    nimbus: str | None = None
    workers: list[str] | None = None
    options: dict[str, Any] = {}
    log: dict[str, Any] = {}
    use_virtualenv: bool = True
    virtualenv_name: str | None = None
    serializer: str | None = None

    @property
    def conf(self) -> Conf:
        """Logs go to Squall's task logs, and not to `log.path` on each host."""
        level = self.log.get("level")
        return {
            **({"topology.workers": len(self.workers)} if self.workers else {}),
            **({"pystorm.log.level": level.lower()} if isinstance(level, str) else {}),
            **self.options,
        }


class Config(Struct):
    topology_specs: str
    virtualenv_specs: str = "virtualenvs"
    serializer: str | None = None
    envs: dict[str, Environment] = {}

    def environment(self, name: str | None) -> tuple[str | None, Environment]:
        if name is None and len(self.envs) <= 1:
            return next(iter(self.envs.items()), (None, Environment()))
        if name not in self.envs:
            raise SquallError(f"Choose with --env among those of {CONFIG}: {', '.join(self.envs)}")
        return name, self.envs[name]


def read_config(folder: Path) -> Config | None:
    """None unless the folder is a streamparse project."""
    path = folder / CONFIG
    if not (path.is_file() and (folder / CODE).is_dir()):
        return None
    text = path.read_bytes().decode("utf-8-sig", errors="replace")
    try:
        return msgspec.json.decode(text, type=Config) if '"topology_specs"' in text else None
    except msgspec.DecodeError as error:
        raise SquallError(f"{path}: {error}") from None


def about_clojure(file: Path) -> str:
    """What to tell the owner of a topology in the Clojure DSL."""
    return (
        f"{file} is a topology in the Clojure DSL, which streamparse dropped in version 3. "
        "Squall does not read it. The spouts and bolts can stay as they are: write the topology "
        f"again as {file.with_suffix('.py')}, a `streamparse.Topology` class with a `.spec(...)` "
        "for each of them, and give each its `outputs`. See docs/moving-from-storm.md."
    )


def set_serializer(thrift_topology: Any, serializer: str) -> None:
    """streamparse's launcher expects its options and the class in a single argument."""
    spouts = [each.spout_object.shell for each in thrift_topology.spouts.values()]
    bolts = [each.bolt_object.shell for each in thrift_topology.bolts.values()]
    for shell in filter(None, [*spouts, *bolts]):
        if shell.execution_command == "streamparse_run":
            shell.script = f"-s {serializer} {shell.script}"
