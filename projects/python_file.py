"""A Python file with a `Topology` class, of Squall's or of streamparse's, read into a topology."""

import asyncio
import json
import logging
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import msgspec
from thriftpy2.utils import deserialize

from squall.cluster.host import environments
from squall.cluster.host.processes import describe_exit
from squall.cluster.settings.keys import Conf
from squall.projects.describe import Description
from squall.projects.package import Contents
from squall.sdk.specs import JavaCode
from squall.stream.errors import InvalidTopologyError
from squall.thrift.idl import storm
from squall.thrift.topology import to_thrift

log = logging.getLogger(__name__)

# The field of Thrift's JavaObjectArg for each type. As in streamparse, every int is a Long.
_ARGUMENT_FIELDS = {
    bool: "bool_arg",
    int: "long_arg",
    float: "double_arg",
    str: "string_arg",
    bytes: "binary_arg",
}


def python_for(contents: Contents, requirements: str) -> str:
    """A Python with the libraries that the topology's tasks will have, and no others.

    The environment is built from a copy of the packed files, as on a supervisor. That also keeps
    a build from writing into the user's folder.
    """
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for inside, path in contents.items():
            (copy / inside).parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                (copy / inside).mkdir(exist_ok=True)
            else:
                shutil.copy(path, copy / inside)
        environment = environments.path_for(copy, requirements, environments.user_cache())
        if not environment.exists():
            log.info("Installing what %s asks for.", requirements)
        asyncio.run(environments.provide(copy, requirements, environment))
    return str(environment / "bin" / "python")


def read_python(
    file: Path, code: Path, python: str, environment: str | None, overrides: Conf
) -> tuple[Conf, Any]:
    """Its conf and its StormTopology. `code` is the folder that its imports are found in."""
    with tempfile.NamedTemporaryFile() as given, tempfile.NamedTemporaryFile() as output:
        Path(given.name).write_text(json.dumps(overrides))
        arguments = [file, code, environment or "", given.name, output.name]
        status = subprocess.call(
            [python, "-P", "-B", "-m", "squall.projects.describe", *map(str, arguments)],
            cwd=code,
            stdout=sys.stderr,
        )
        written = output.read()
    if not written:
        raise InvalidTopologyError(f"While it imported {file.name}, Python {describe_exit(status)}")
    result = msgspec.msgpack.decode(written, type=Description | str)
    if isinstance(result, str):
        lacks = python != sys.executable and "\nModuleNotFoundError" in result
        raise InvalidTopologyError(result + ("\nIs it in the requirements file?" if lacks else ""))
    conf = json.loads(result.json_conf)
    if result.topology is None:
        return conf, deserialize(storm.StormTopology(), result.thrift)
    return conf, to_thrift(result.topology, {k: _java_code(v) for k, v in result.java.items()})


def _java_code(code: JavaCode) -> Any:
    if code.serialized:
        return storm.ComponentObject(serialized_java=code.serialized)
    arguments = [storm.JavaObjectArg(**{_ARGUMENT_FIELDS[type(e)]: e}) for e in code.arguments]
    return storm.ComponentObject(java_object=storm.JavaObject(code.class_name, arguments))
