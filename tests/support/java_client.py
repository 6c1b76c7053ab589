"""Storm's Java client in a JVM of its own, which stays up from one test to the next."""

import subprocess
import zipfile

from jars import ROOT
from tools import require
from topologies import jar

_SOURCES = [ROOT / f"tests/java/{name}.java" for name in ("Client", "Calls", "Topologies")]
_QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def java(folder, nimbus_port, libraries, code, conf=""):
    """The start of a command that is a client of that Nimbus, and uploads `code`."""
    (folder / "storm.yaml").write_text(
        f"nimbus.seeds: [127.0.0.1]\nnimbus.thrift.port: {nimbus_port}\n{conf}"
    )
    class_path = ":".join([str(folder), *(f"{each}/*" for each in libraries), str(code)])
    options = [*_QUICK_START, "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"]
    return ["java", *options, "-cp", class_path, f"-Dstorm.jar={code}"]


def build(folder, library, parts):
    """Return a jar of the tests' Java classes, and of the scripts that they name."""
    require("javac")
    classes, code = folder / "classes", folder / "topology.jar"
    compiler = ["javac", *(f"-J{each}" for each in _QUICK_START), "-proc:none", "-nowarn"]
    subprocess.run([*compiler, "-cp", f"{library}/*", "-d", classes, *_SOURCES], check=True)
    code.write_bytes(jar(parts))
    with zipfile.ZipFile(code, "a") as archive:
        for path in classes.iterdir():
            archive.write(path, path.name)
    return code


class JavaClient(subprocess.Popen):
    def __init__(self, folder, nimbus_port, library, parts, conf=""):
        code = build(folder, library, parts)
        command = [*java(folder, nimbus_port, [library], code, conf), "Client"]
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, cwd=folder, encoding="utf-8")

    def __call__(self, *words):
        print(*words, sep="\t", file=self.stdin, flush=True)
        return next(line for line in self.stdout if line.startswith("="))[1:-1]

    def __exit__(self, *error):
        self.kill()
        super().__exit__(*error)
