"""Finds the JVM as Storm does: under JAVA_HOME if that is set, and otherwise on the PATH."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

from squall.stream.errors import SquallError

# For a JVM that runs for a second or two, and gains nothing from the optimising compiler.
QUICK_START = "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xshare:auto"
# Log4j's simplest implementation, which prints only errors, to stderr.
ONLY_ERRORS = (
    "-Dlog4j2.loggerContextFactory=org.apache.logging.log4j.simple.SimpleLoggerContextFactory"
)
_ANSWER_SECS = 60
_PROPERTY = re.compile(r"^ +(\S+) = (.*)$", re.MULTILINE)


class JavaError(SquallError):
    """Something that Java components need is missing. The message says how to get it."""


class Jvm(NamedTuple):
    command: str
    major: int  # such as 8 or 17
    home: Path


def find_jvm() -> Jvm:
    home = os.environ.get("JAVA_HOME")
    command = shutil.which(Path(home, "bin", "java") if home else "java")
    if command is None and home:
        raise JavaError(f"JAVA_HOME is {home}, which has no bin/java. Correct it, or unset it.")
    if command is None:
        raise JavaError(
            "There is no `java` on the PATH. Install Java 17 or later, or set JAVA_HOME."
        )
    file = Path(command).resolve()
    return _ask(str(Path(command).absolute()), (file, file.stat().st_mtime))


@cache
def _ask(command: str, _installation: object) -> Jvm:
    """`_installation` is only part of the cache's key, so that a daemon notices an upgrade."""
    ask = [command, *QUICK_START, "-XshowSettings:properties", "-version"]
    try:
        said = subprocess.run(ask, capture_output=True, timeout=_ANSWER_SECS, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise JavaError(f"{command} does not run: {error}") from None
    output = os.fsdecode(said.stderr + said.stdout)
    properties = dict(_PROPERTY.findall(output))
    major = properties.get("java.specification.version", "").removeprefix("1.")
    if not major.isdecimal():
        raise JavaError(f"{command} does not run as a JVM. It says: {output.strip()[-500:]}")
    return Jvm(command, int(major), Path(properties["java.home"]))
