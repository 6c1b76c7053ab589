"""Checks whether a Java subclass of ShellSpout or ShellBolt does more than name a command.

Squall runs only the command. So it refuses a subclass that overrides a method which Storm's worker
would call, instead of silently skipping that logic. The class files are read from the uploaded jar
as data. A class that is missing or unreadable is refused too.
"""

from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from zipfile import ZipFile

from squall.cluster.host.archive_readers import open_zip
from squall.cluster.settings.conf import parse_json_conf
from squall.cluster.settings.keys import Conf, TopologySettings, parse
from squall.stream.errors import InvalidTopologyError
from squall.stream.topology import Component, Role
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

    def __init__(self, jar: Path, conf: Conf) -> None:
        super().__init__()
        self._jar = jar
        self._conf = conf
        self._classes: dict[str, ClassFile] = {}

    def check(self, component: Component, class_name: str) -> None:
        conf = self._conf | parse_json_conf(component.json_conf)
        if parse(TopologySettings, conf).plain_subclasses:
            return
        if problem := self._problem(component.role, class_name):
            raise InvalidTopologyError(
                f"is the Java class {class_name}, which {problem}. Squall has no JVM: to run only "
                f"its command, `{' '.join(component.argv)}`, set topology.shell.ignore.java.logic "
                "to true."
            )

    def _problem(self, role: Role, class_name: str) -> str | None:
        try:
            own = self._read(class_name.replace(".", "/"))
            logic = own.methods & _CALLED_IN_WORKERS[role]
            logic |= (own.methods | own.private_methods) & _CALLED_ON_DESERIALIZING
            logic |= self._default_callbacks(own)
        except KeyError:
            return "may have logic of its own, because it is not in the uploaded jar"
        except Exception:  # each kind of compression has errors of its own
            return "may have logic of its own, because its class file cannot be read"
        return f"has logic of its own in {', '.join(sorted(logic))}" if logic else None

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
        return self.enter_context(open_zip(self._jar))
