"""Imports a topology's file, and writes the topology that it defines to OUTPUT.

This runs as a separate process, in the topology's Python environment:
`python -m squall.projects.describe FILE ROOT ENVIRONMENT OVERRIDES OUTPUT`. OVERRIDES is a JSON
file with the command line's conf, which may hold passwords.
"""

import io
import json
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from squall.checkpoints.plan import declaration_of, with_declarations
from squall.runtime import imports
from squall.sdk.specs import JavaCode, checked_config
from squall.sdk.topology import Topology, model_of, specs_of
from squall.stream import topology as model
from squall.stream.errors import SquallError


class Description(msgspec.Struct):
    json_conf: str
    topology: model.Topology | None = None
    thrift: bytes = b""  # replaces `topology` if the class is streamparse's
    java: dict[str, JavaCode] = {}  # by component; `topology` only names these


def _topology_class(module: ModuleType, file: Path, overrides: dict[str, Any]) -> Any:
    if "squall.flow" in sys.modules:
        from squall.flow.plan.topology import topology_of
        from squall.flow.tasks.loading import Origin, flow_in

        if flow := flow_in(module):
            return topology_of(flow.graph(), Origin.of(file), flow.config | overrides, flow.tasks)
    classes = {each: None for each in vars(module).values() if isinstance(each, type)}
    found = [
        each
        for each in classes
        if (specs_of(each) if issubclass(each, Topology) else getattr(each, "thrift_spouts", None))
    ]
    found = [each for each in found if each.__module__ == module.__name__] or found
    found = [each for each in found if not any(each in other.__mro__[1:] for other in found)]
    if len(found) != 1:
        names = ", ".join(each.__name__ for each in found) or "none"
        raise SquallError(f"{file.name} must define one Topology class or Flow. It has: {names}")
    return found[0]


def _with_all_roles(topology: model.Topology) -> model.Topology:
    """Declare that a class has no role, too. Nimbus then knows that it takes over no state."""
    classes = [each for each in topology.components if each.argv[:1] == (model.PYTHON_COMMAND,)]
    return with_declarations(topology, {each.id: declaration_of(each) for each in classes})


def describe(file: Path, environment: str | None, overrides: dict[str, Any]) -> Description:
    kind = _topology_class(imports.load_file(file), file, overrides)
    conf = json.dumps(checked_config(kind.config, file.name))
    if issubclass(kind, Topology):
        java = {name: each.java for name, each in specs_of(kind).items() if each.java}
        return Description(conf, _with_all_roles(model_of(kind, environment)), java=java)
    for each in [*kind.thrift_spouts.values(), *kind.thrift_bolts.values()]:
        if isinstance(hint := each.common.parallelism_hint, dict):
            each.common.parallelism_hint = hint.get(environment, 1)
    kind.write(encoded := io.BytesIO())
    return Description(conf, thrift=encoded.getvalue())


def _user_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    ours = __file__, imports.__file__, "<frozen importlib"
    report.stack[:] = [each for each in report.stack if not each.filename.startswith(ours)]
    return "".join(report.format()).rstrip()


def main() -> None:
    file, root, environment, given, output = sys.argv[1:]
    overrides = json.loads(Path(given).read_bytes())
    sys.argv[:] = [file]
    imports.import_from(root)
    try:
        result: Description | str = describe(Path(file), environment or None, overrides)
    except SquallError as error:
        result = str(error)
    except Exception as error:
        result = f"Cannot import {Path(file).name}:\n{_user_traceback(error)}"
    if isinstance(result, str):
        if {"streamparse", "squall.sdk.api"} <= sys.modules.keys():
            result += (
                "\nSquall's classes and streamparse's do not mix: change the import in every file."
            )
        result = result.encode(errors="backslashreplace").decode()
    Path(output).write_bytes(msgspec.msgpack.encode(result))


if __name__ == "__main__":
    main()
