"""Checks whether a Java subclass of ShellSpout or ShellBolt does more than name a command.

If it does not, Squall runs only the command, and needs no JVM. A subclass that overrides a method
which Storm's worker would call runs in the JVM, and so does one that is missing or unreadable. The
class files are read from the uploaded jar as data.
"""

from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from zipfile import ZipFile

from squall.cluster.host.archive_readers import open_zip
from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.keys import Conf, TopologySettings, parse
from squall.stream.topology import Component
from squall.thrift.class_file import ClassFile, read_class

# The methods that a Storm worker calls. Any other has run before the submit, or never runs.
_CALLBACKS = {"finishedId", "timeoutId"}  # ShellBolt lacks these, so an interface may supply them
_CALLED_IN_WORKERS = {
    "spout": {"open", "activate", "nextTuple", "ack", "fail", "deactivate", "close"},
    "bolt": {"prepare", "execute", "cleanup", *_CALLBACKS},
}
_CALLED_ON_DESERIALIZING = {"readObject", "readResolve"}  # even if private
_MOST_CLASS_BYTES = 4 << 20
_MOST_INTERFACES = 100


class Subclasses(ExitStack):
    """Checks the subclasses of one submission. The jar is opened once, as a large one is slow."""

    def __init__(self, jar: Path | None, conf: Conf) -> None:
        super().__init__()
        self._jar = jar
        self._conf = conf
        self._classes: dict[str, ClassFile] = {}

    def has_logic(self, component: Component, class_name: str) -> bool:
        conf = self._conf | parse_json_conf(component.json_conf)
        if parse(TopologySettings, conf).plain_subclasses:
            return False
        try:
            own = self._read(class_name.replace(".", "/"))
            return bool(
                own.methods & _CALLED_IN_WORKERS[component.role]
                or (own.methods | own.private_methods) & _CALLED_ON_DESERIALIZING
                or self._default_callbacks(own)
            )
        except Exception:  # each kind of compression has errors of its own
            return True

    def _default_callbacks(self, own: ClassFile) -> set[str]:
        found, names = set(), list(own.interfaces)
        for name in names:  # the loop appends each interface's parents
            if len(names) > _MOST_INTERFACES:
                raise ValueError("too many interfaces")
            with suppress(KeyError):  # Java's and Storm's own interfaces are not in the jar
                interface = self._read(name)
                found |= interface.methods & _CALLBACKS
                names += set(interface.interfaces).difference(names)
        return found

    def _read(self, name: str) -> ClassFile:
        if name not in self._classes:
            with self._archive.open(f"{name}.class") as file:
                self._classes[name] = read_class(file.read(_MOST_CLASS_BYTES))
        return self._classes[name]

    @cached_property
    def _archive(self) -> ZipFile:
        if self._jar is None:
            raise FileNotFoundError
        return self.enter_context(open_zip(self._jar))
