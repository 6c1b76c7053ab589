"""Whether a Java subclass of ShellSpout or ShellBolt does more than name a command."""

import zipfile
import zlib
from pathlib import Path

from squall.cluster.conf import parse_json_conf
from squall.cluster.settings import Conf, TopologySettings, parse
from squall.stream.errors import InvalidTopologyError
from squall.stream.topology import Component
from squall.thrift.class_file import method_names

# What a Storm worker calls. Any other method has run by the time of the submit, or never will.
_CALLED_IN_WORKERS = {
    *("open", "activate", "nextTuple", "ack", "fail", "deactivate", "close"),
    *("prepare", "execute", "cleanup", "finishedId", "timeoutId"),
    *("readObject", "readResolve"),
}
_MOST_CLASS_BYTES = 4 << 20


def check_subclass(jar: Path, conf: Conf, component: Component, class_name: str) -> None:
    if parse(TopologySettings, conf | parse_json_conf(component.json_conf)).plain_subclasses:
        return
    if problem := _problem(jar, class_name):
        raise InvalidTopologyError(
            f"is the Java class {class_name}, which {problem}. Squall has no JVM: to run only its "
            f"command, `{' '.join(component.argv)}`, set topology.shell.ignore.java.logic to true."
        )


def _problem(jar: Path, class_name: str) -> str | None:
    entry = class_name.replace(".", "/") + ".class"
    try:
        with zipfile.ZipFile(jar) as archive, archive.open(entry) as file:
            logic = method_names(file.read(_MOST_CLASS_BYTES)) & _CALLED_IN_WORKERS
    except KeyError:
        return "may have logic of its own, because it is not in the uploaded jar"
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return "may have logic of its own, because its class file cannot be read"
    return f"has logic of its own in {', '.join(sorted(logic))}" if logic else None
