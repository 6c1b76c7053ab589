"""streamparse's own command, on the project that its quickstart makes."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tools import require
from topologies import Running, zipped
from waiting import until

EMPTY_POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>ring-cors</groupId><artifactId>ring-cors</artifactId><version>0.1.5</version></project>"""


def sparse(*arguments):
    result = subprocess.run(
        ["sparse", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture
def project(tmp_path, monkeypatch, cluster):
    monkeypatch.setenv("LEIN_ROOT", "1")  # without it, sparse does nothing for root
    monkeypatch.chdir(tmp_path)
    sparse("quickstart", "wordcount")
    monkeypatch.chdir("wordcount")
    path = tmp_path / "wordcount/config.json"
    config = json.loads(path.read_text())
    address = f"127.0.0.1:{cluster.port}"
    config["envs"]["prod"] |= {
        "nimbus": address,
        "use_ssh_for_nimbus": False,
        "use_virtualenv": False,
    }
    path.write_text(json.dumps(config))
    return path.parent


@pytest.fixture
def lein(tmp_path, monkeypatch):
    """Set up to need only Maven Central: no REPL, and an empty jar for a part of Storm's UI."""
    require("lein")
    repository = Path(os.environ["XDG_CACHE_HOME"], "squall/peers/leiningen")
    unused = repository / "ring-cors/ring-cors/0.1.5"
    unused.mkdir(parents=True, exist_ok=True)
    (unused / "ring-cors-0.1.5.pom").write_text(EMPTY_POM)
    (unused / "ring-cors-0.1.5.jar").write_bytes(zipped({}))
    (tmp_path / "profiles.clj").write_text(
        f"{{:base {{:dependencies []}} :user {{:local-repo {json.dumps(str(repository))}}}}}"
    )
    monkeypatch.setenv("LEIN_HOME", str(tmp_path))


def counting(cluster, project):
    topology = Running(cluster, "quickstart", project)
    until(lambda: topology.total("count_bolt", "emitted") > 1000)
    assert topology.errors("count_bolt") == topology.errors("word_spout") == []
    until(lambda: topology.log().count("Takes the native path") == 3)
    return topology


def test_the_quickstart_is_submitted_listed_replaced_and_killed(cluster, project):
    shutil.copytree("src", "code/resources")
    submit = "submit", "-j", shutil.make_archive("code", "zip", "code"), "-N", "quickstart"
    sparse(*submit)
    first = counting(cluster, project)
    first_column = re.findall(r"^\| (\S+)", sparse("list"), re.MULTILINE)
    assert first.id in "".join(first_column)  # its table breaks an id over several lines
    sparse(*submit, "--force")
    second = counting(cluster, project)
    assert second.id != first.id
    sparse("kill", "-n", "quickstart")
    second.until_removed()


@pytest.mark.heavy
def test_the_jar_that_leiningen_builds_is_submitted(cluster, project, lein):
    sparse("submit", "-N", "quickstart")
    counting(cluster, project).kill(0)


@pytest.mark.heavy
def test_sparse_run_works_with_squall_as_storm(project, lein, tmp_path, monkeypatch):
    (tmp_path / "storm").symlink_to(shutil.which("squall"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert "counted [" in sparse("run", "--time", "2000")  # which it passes on as milliseconds
