"""Which files go with a topology."""

import asyncio
import json
import zipfile

import pytest

from squall.cluster.host import environments
from squall.cluster.host.requirements import digest, requirements_in, sources
from squall.projects.project import Choices, find_project
from squall.stream.errors import SquallError


def write(folder, files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = files[name] if isinstance(files, dict) else name
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def packed(file, limit=10_000):
    file.touch()
    with find_project(Choices(file), {}).packaged({"nimbus.max.code.bytes": limit}) as archive:
        names = zipfile.ZipFile(archive).namelist()
    return sorted(each.removeprefix("resources/") for each in names if not each.endswith("/"))


def test_a_resources_folder_is_taken_alone_and_whole(tmp_path):
    write(tmp_path, {"other.py": "", "resources/lib/a.py": "", ".gitignore": "lib"})
    assert packed(tmp_path / "flux.yaml") == ["lib/a.py"]


def test_a_projects_folder_is_taken_without_its_private_parts(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    secrets = [".env", ".env.local", "conf/prod.env", ".envrc", ".envs/.live", ".git/config"]
    write(tmp_path, ["a.py", *secrets, "venv/pyvenv.cfg", "c/conda-meta/x", "__pycache__/a.pyc"])
    assert packed(tmp_path / "topology.py") == ["a.py", "topology.py"]


@pytest.mark.parametrize("start, newline", [("", "\n"), ("\ufeff", "\r\n")])
def test_what_git_ignores_is_left_out(tmp_path, start, newline):
    project = tmp_path / "jobs" / "one"
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*.key\n/jobs/one/out/\n"})
    write(project, ["a.key", "out/a", "a.log", "keep.log", "data/a", "lib/data", "lib/b.log"])
    rules = start + newline.join(["*.log", "!keep.log", "data/", "topology.py", ".gitignore", ""])
    write(project, {".gitignore": rules, "lib/.gitignore": "!b.log"})
    assert packed(project / "topology.py") == ["keep.log", "lib/b.log", "lib/data", "topology.py"]


def test_a_repository_that_ignores_the_whole_project_has_no_say(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*", "scratch/a.py": ""})
    assert packed(tmp_path / "scratch" / "topology.py") == ["a.py", "topology.py"]


def test_a_folder_that_is_too_large_is_refused(tmp_path):
    write(tmp_path, ["a.py", "data/large.bin"])
    with pytest.raises(SquallError, match=r"large.bin, the code is larger than nimbus.max.code"):
        packed(tmp_path / "topology.py", limit=10)


def test_a_streamparse_project_brings_its_source_and_requirements(tmp_path):
    config = "\ufeff" + json.dumps({"topology_specs": "topologies/", "envs": {"prod": {}}})
    write(tmp_path, ["src/bolts/a.py", "src/secrets.yaml", "virtualenvs/other.txt", "base.txt"])
    write(tmp_path, {"virtualenvs/count.txt": "-r ../base.txt", ".gitignore": "secrets.yaml"})
    write(tmp_path, {"config.json": config, "topologies/count.py": ""})
    expected = ["base.txt", "bolts/a.py", "virtualenvs/count.txt"]
    assert packed(tmp_path / "topologies" / "count.py") == expected


def test_a_pyproject_counts_only_if_it_describes_a_project(tmp_path):
    write(tmp_path, {"pyproject.toml": "[tool.ruff]"})
    assert requirements_in(tmp_path) is None
    write(tmp_path, {"pyproject.toml": "\ufeff[project]\r\nname = 'a'"})
    assert requirements_in(tmp_path) == "pyproject.toml"
    write(tmp_path, ["requirements.txt"])
    assert requirements_in(tmp_path) == "requirements.txt"


@pytest.mark.parametrize(
    ("changed", "counts"),
    [
        ("requirements.txt", True),
        ("more/base.txt", True),
        ("wheels/b.whl", True),
        ("lib/module.py", True),
        ("topology.py", False),
        ("notes/a.txt", False),
    ],
)
def test_an_environment_is_built_again_just_when_its_sources_change(tmp_path, changed, counts):
    listed = "-r more/base.txt  # see notes\n--find-links=wheels\nrequests>=2.0".encode("utf-16")
    write(tmp_path, ["wheels/a.whl", "lib/module.py", "topology.py", "notes/a.txt"])
    write(tmp_path, {"requirements.txt": listed, "more/base.txt": "-e ./lib\n-r base.txt"})
    before = digest(tmp_path, "requirements.txt")
    write(tmp_path, {changed: "different"})
    assert (digest(tmp_path, "requirements.txt") != before) == counts


def test_a_name_that_a_zip_cannot_hold_is_refused(tmp_path):
    (tmp_path / "caf\udce9").touch()
    with pytest.raises(SquallError, match="not UTF-8"):
        packed(tmp_path / "topology.py")


def test_only_its_dependencies_make_a_pyproject_name_files(tmp_path):
    text = f"[project]\ndescription = 'src {'語' * 90}'\ndependencies = ['{'a' * 300}']\n"
    write(tmp_path, {"pyproject.toml": text + "[tool.uv.sources]\nb = {path = 'lib'}"})
    write(tmp_path, ["src/a.py", "lib/b.py"])
    assert list(map(str, sources(tmp_path, "pyproject.toml"))) == ["pyproject.toml", "lib/b.py"]


def test_an_environment_is_built_again_when_tasks_need_another_library(tmp_path, monkeypatch):
    (tmp_path / "requirements.txt").write_text("pystorm")
    before = environments.place_of(tmp_path, "requirements.txt", tmp_path)
    monkeypatch.setattr(environments, "_LIBRARIES", ("orjson",))
    assert environments.place_of(tmp_path, "requirements.txt", tmp_path) != before


def test_no_environment_is_kept_that_lacks_a_library_of_squall(tmp_path, monkeypatch):
    (tmp_path / "requirements.txt").write_text("")
    monkeypatch.setattr(environments, "_LIBRARIES", ("orjson", "absent-library"))
    place = tmp_path / "cache" / "one"
    with pytest.raises(SquallError, match="without absent-library"):
        asyncio.run(environments.provide(tmp_path, "requirements.txt", place))
    assert not place.exists()
