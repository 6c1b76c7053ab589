import shutil
import zipfile
from pathlib import Path

import pytest

import jars
from squall.cluster.host.java.compiler import compiled
from squall.cluster.host.java.jvm import find_jvm
from squall.cluster.host.java.storm_jars import USUAL_VERSION, Storm

SINK = """import pystorm
class Sink(pystorm.Bolt):
    def process(self, tup):
        self.log(f"got {tup.values[0]}")
Sink().run()"""


@pytest.fixture(scope="session")
def code(tmp_path_factory):
    """A jar of this folder's Java classes, and of the script that they name."""
    home = jars.storm_home()
    classes = compiled(Path(__file__).parent, Storm(find_jvm(), USUAL_VERSION, home))
    jar = Path(shutil.make_archive(tmp_path_factory.mktemp("jar") / "code", "zip", classes))
    with zipfile.ZipFile(jar, "a") as archive:
        archive.writestr("resources/sink.py", SINK)
    return jar.rename(jar.with_suffix(".jar"))


@pytest.fixture(autouse=True)
def _usual_version(monkeypatch):
    monkeypatch.setenv("SQUALL_STORM_VERSION", USUAL_VERSION)
    monkeypatch.setenv("STORM_JAR_JVM_OPTS", "-XX:+UseSerialGC -Xshare:auto")
