"""What a topology's environment is built from. Every index is a server on loopback."""

import asyncio
import hashlib
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import squall as package
from projects import wheel, write
from squall.cluster.host import environments
from squall.drpc import DRPCClient
from squall.projects.project import Choices, find_project
from squall.stream.errors import SquallError

PYPROJECT = "[project]\nname = 'job'\nversion = '1'\ndependencies = {}\n"
PRIVATE = """
[[tool.uv.index]]
name = "private"
url = "{}"
explicit = true

[tool.uv.sources]
tinylib = {{index = "private"}}
"""
FLUX = """
    name: job
    spouts: [{id: words, className: org.apache.storm.testing.TestWordSpout}]
"""
REPORT = """
    import sys

    import squall
    from squall import DRPCFunction, Topology

    class Report(DRPCFunction):
        def call(self, args):
            return f"{squall.__version__} {type(self.runtime_context).__module__} {sys.prefix}"

    class Job(Topology):
        config = {"topology.environment": {"PYTHONPATH": ""}}  # use only the environment
        report = Report.spec()
"""


class Indexes:
    """A public and a private index. Each has its own `tinylib` 1.0."""

    def __init__(self, folder, port):
        self.folder = folder
        self.public, self.private = (f"http://127.0.0.1:{port}/{n}" for n in ("public", "private"))
        for index in "public", "private":
            self.publish(index, "tinylib", "1.0")

    def publish(self, index, name, version, origin=None):
        folder = self.folder / index / name
        wheel(folder, name, version, source=f"ORIGIN = '{origin or index} {version}'")
        digests = {e.name: hashlib.sha256(e.read_bytes()).hexdigest() for e in folder.glob("*.whl")}
        links = [f'<a href="{file}#sha256={digest}">{file}</a>' for file, digest in digests.items()]
        (folder / "index.html").write_text("\n".join(links))


@pytest.fixture
def indexes(tmp_path, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "indexes")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        served = Indexes(tmp_path / "indexes", server.server_port)
        monkeypatch.setenv("UV_DEFAULT_INDEX", served.public)
        monkeypatch.setenv("UV_NO_CACHE", "1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        yield served
        server.shutdown()


@pytest.fixture
def job(tmp_path, indexes):
    return write(tmp_path / "job", {"topology.yaml": FLUX})


def lock(folder, pyproject):
    write(folder, {"pyproject.toml": pyproject})
    subprocess.run(["uv", "lock", "--python", sys.executable], cwd=folder, check=True)


def build(folder, name="pyproject.toml", cache=None):
    path = environments.path_for(folder, name, cache or folder.parent / "environments")
    asyncio.run(environments.provide(folder, name, path))
    return path


def evaluate(environment, module, name):
    command = [environment / "bin/python", "-c", f"import {module}; print({module}.{name})"]
    return subprocess.check_output(command, text=True, cwd=environment).strip()


def load(folder, file="topology.yaml", overrides=()):
    return find_project(Choices(folder / file), dict(overrides)).load()


@pytest.mark.parametrize("name", ["pyproject.toml", "deps/pyproject.toml"])
def test_a_locked_package_comes_from_its_private_index(job, indexes, name):
    lock((job / name).parent, PYPROJECT.format(["tinylib"]) + PRIVATE.format(indexes.private))
    indexes.publish("private", "tinylib", "2.0")
    assert evaluate(build(job, name), "tinylib", "ORIGIN") == "private 1.0"


def test_the_lock_wins_over_the_supervisors_own_index(job, indexes, monkeypatch):
    with monkeypatch.context() as laptop:
        laptop.setenv("UV_DEFAULT_INDEX", indexes.private)
        lock(job, PYPROJECT.format(["tinylib"]))
        load(job)
    assert evaluate(build(job), "tinylib", "ORIGIN") == "private 1.0"


def test_without_a_lock_a_private_index_is_used_too(job, indexes):
    pyproject = PYPROJECT.format(["tinylib"]) + PRIVATE.format(indexes.private)
    write(job, {"pyproject.toml": pyproject})
    assert evaluate(build(job), "tinylib", "ORIGIN") == "private 1.0"


@pytest.mark.parametrize("name", ["pyproject.toml", "requirements.txt"])
def test_a_file_that_has_changed_since_it_was_locked_is_refused(job, indexes, name):
    lock(job, PYPROJECT.format(["tinylib"]))
    subprocess.run(["uv", "export", "-qo", "requirements.txt"], cwd=job, check=True)
    indexes.publish("public", "tinylib", "1.0", origin="changed")
    with pytest.raises(SquallError, match="Hash mismatch"):
        build(job, name)
    assert list((job.parent / "environments").iterdir()) == []


@pytest.mark.parametrize("file", ["topology.yaml", "topology.py"])
@pytest.mark.parametrize("dependencies", [["tinylib>1"], ["tinylib", "other"], []])
def test_a_stale_lock_is_refused(job, file, dependencies):
    lock(job, PYPROJECT.format(["tinylib"]))
    write(job, {"pyproject.toml": PYPROJECT.format(dependencies), "topology.py": REPORT})
    before = (job / "uv.lock").read_text()
    with pytest.raises(SquallError, match=r"uv.lock does not match pyproject.toml. Run `uv lock`"):
        load(job, file)
    assert (job / "uv.lock").read_text() == before


def test_the_lock_that_is_checked_is_the_one_that_will_be_used(job):
    lock(job, PYPROJECT.format(["tinylib"]))
    conf = "    config: {topology.python.requirements: pyproject.toml}"
    write(job, {"pyproject.toml": PYPROJECT.format([]), "requirements.txt": ""})
    assert load(job).name == "job"
    write(job, {"topology.yaml": FLUX + conf})
    assert load(job, overrides={"topology.python.requirements": None}).name == "job"
    with pytest.raises(SquallError, match="does not match"):
        load(job)


def test_a_lock_may_take_squall_from_a_clone_that_the_supervisor_lacks(job, tmp_path):
    clone = PYPROJECT.replace("job", "squall").format([])
    write(tmp_path / "clone", {"pyproject.toml": clone})
    source = "[tool.uv.sources]\nsquall = {path = '../clone'}"
    lock(job, PYPROJECT.format(["squall", "tinylib"]) + source)
    load(job)
    shutil.rmtree(tmp_path / "clone")
    assert evaluate(build(job), "squall", "__version__") == package.__version__


@pytest.mark.parametrize("name", ["pyproject.toml", "requirements.txt"])
def test_a_package_called_squall_is_never_taken_from_an_index(job, indexes, name):
    indexes.publish("public", "squall", "99")
    lock(job, PYPROJECT.format(["squall"]))
    write(job, {"requirements.txt": "squall"})
    assert evaluate(build(job, name), "squall", "__version__") == package.__version__


@pytest.mark.parametrize("tool", ["poetry", "pdm"])
def test_an_index_that_uv_would_ignore_is_refused(job, indexes, tool):
    source = f"[[tool.{tool}.source]]\nname = 'private'\nurl = '{indexes.private}'\n"
    write(job, {"pyproject.toml": PYPROJECT.format(["tinylib"]) + source})
    with pytest.raises(SquallError, match=rf"tool.{tool}.source.*tool.uv.index"):
        build(job)
    both = PYPROJECT.format(["tinylib"]) + source + PRIVATE.format(indexes.private)
    assert (
        evaluate(build(write(job, {"pyproject.toml": both})), "tinylib", "ORIGIN") == "private 1.0"
    )


def test_an_index_in_a_file_that_git_ignores_is_refused(job, indexes):
    index = f"[[index]]\nurl = '{indexes.private}'"
    write(job, {"requirements.txt": "tinylib", "uv.toml": index})
    assert load(job).name == "job"
    with pytest.raises(SquallError, match=r"A .gitignore file lists uv.toml"):
        load(write(job, {".gitignore": "uv.toml"}))


def test_a_failed_build_says_which_of_its_files_git_ignores(job):
    wheel(job / "dist", "mylib", "1.0")
    files = {"requirements.txt": "-f dist\nmylib", ".gitignore": "dist/", "topology.py": REPORT}
    with pytest.raises(SquallError, match=r"\ndist was not uploaded, because a .gitignore file"):
        load(write(job, files), "topology.py")


@pytest.fixture
def _unwritable_home(tmp_path, monkeypatch, indexes):
    """A home below a file cannot be written even by root."""
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    for name in "XDG_CACHE_HOME", "UV_CACHE_DIR", "UV_NO_CACHE":
        monkeypatch.delenv(name, raising=False)


@pytest.mark.usefixtures("_unwritable_home")
def test_a_home_that_cannot_be_written_names_a_setting_that_helps(job, tmp_path, monkeypatch):
    write(job, {"requirements.txt": "tinylib", "topology.py": REPORT})
    with pytest.raises(SquallError, match="Set XDG_CACHE_HOME to"):  # the user's environments
        load(job, "topology.py")
    with pytest.raises(SquallError, match=r"Set supervisor.environments.dir to"):
        build(job, "requirements.txt", cache=Path.home() / "environments")
    with pytest.raises(SquallError, match="Set XDG_CACHE_HOME to"):  # uv's cache on a supervisor
        build(job, "requirements.txt")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert load(job, "topology.py").name == "job"


def install_fastrlock(site, version, module):
    """A library that tasks need, whose versions differ in their top-level folders."""
    for old in site.glob("fast*"):
        shutil.rmtree(old)
    info = f"fastrlock-{version}.dist-info"
    files = {
        "fastrlock/__init__.py": "",
        "fastrlock/rlock.py": f"from {module}.inner import FastRLock",
        f"{module}/inner.py": "from threading import RLock as FastRLock",
        f"{info}/METADATA": f"Name: fastrlock\nVersion: {version}",
    }
    write(site, files | {f"{info}/RECORD": "\n".join(f"{name},," for name in files)})


def test_a_submitted_topology_follows_upgrades_in_place(job, own_cluster, tmp_path, monkeypatch):
    """The daemons run on a copy of Squall, which the test upgrades while they are stopped."""
    site = tmp_path / "site"
    init = shutil.copytree(Path(package.__file__).parent, site / "squall") / "__init__.py"
    released = init.read_text()
    install_fastrlock(site, "1.0", "fast_old")
    monkeypatch.setenv("PYTHONPATH", str(site))

    def report_and_stop(daemon):
        with DRPCClient(port=own_cluster.conf["drpc.port"], timeout=60) as client:
            version, protocol, environment = client.execute("report", "").split()
        assert "batched" in protocol  # which needs the same Squall in the worker and in the task
        assert daemon.stop() == 0
        return version, Path(environment)

    daemon = own_cluster.start("dev")
    write(job, {"requirements.txt": "tinylib", "topology.py": REPORT})
    result = own_cluster.squall("submit", job / "topology.py")
    assert result.returncode == 0, result.stderr
    _, first = report_and_stop(daemon)

    init.write_text(released.replace(package.__version__, "99.0"))
    assert report_and_stop(own_cluster.start("dev")) == ("99.0", first)  # with no new build

    install_fastrlock(site, "2.0", "fast_new")
    _, second = report_and_stop(own_cluster.start("dev"))
    assert second != first

    # Squall 0.2.0 named its environments by one digest, and copied its __init__.py into them.
    old = second.rename(second.with_name("0" * 24))
    [supplied] = old.glob("lib/*/site-packages/supplied/squall")
    supplied.unlink()
    write(supplied, {"__init__.py": released})
    for folder in filter(Path.is_dir, init.parent.glob("[!_]*")):
        (supplied / folder.name).symlink_to(folder)
    [link] = own_cluster.folder.glob("state/supervisor/stormdist/*/environments/*")
    link.unlink()
    link.symlink_to(old)
    assert report_and_stop(own_cluster.start("dev")) == ("99.0", second)
