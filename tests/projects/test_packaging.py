"""Which files go with a topology."""

import json
import zipfile

import pytest

from squall.cluster.host.left_out import LIST_FILE, explain
from squall.cluster.host.requirements import digest, listed, requirements_in, sources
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
    files = {each.removeprefix("resources/") for each in names if not each.endswith("/")}
    return sorted(files - {LIST_FILE})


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
    text = "-r more/base.txt  # see notes\n--find-links=wheels\nrequests>=2.0".encode("utf-16")
    write(tmp_path, ["wheels/a.whl", "lib/module.py", "topology.py", "notes/a.txt"])
    write(tmp_path, {"requirements.txt": text, "more/base.txt": "-e ./lib\n-r base.txt"})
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


def test_a_lock_goes_along_even_if_git_ignores_it_and_names_its_workspace_members(tmp_path):
    lock = """
        package = [
            {name = "job", source = {editable = "."}},
            {name = "a", source = {editable = "packages/a"}},
            {name = "b", source = {registry = "https://example.com/simple"}},
        ]
    """
    write(tmp_path, {"pyproject.toml": "[project]", "uv.lock": lock, ".gitignore": "*.lock"})
    write(tmp_path, ["packages/a/a.py"])
    assert "uv.lock" in packed(tmp_path / "topology.py")
    found = map(str, sources(tmp_path, "pyproject.toml"))
    assert list(found) == ["pyproject.toml", "uv.lock", "packages/a/a.py"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requirements_are_read_as_pip_writes_them(tmp_path, encoding):
    lines = [
        "Squall [ kafka , s3 ] >=0.1  # not squall[x]",
        "--index-url https://example.com/simple",
        "pinned==1.0 \\",
        "    --hash=sha256:00",
        "squall[sql]; python_version < '3'",
        "-r more.txt",
    ]
    text = "\r\n".join(lines).encode(encoding)
    write(tmp_path, {"more.txt": "not-squall[files]", "requirements.txt": text})
    found = [(each.name, each.extras) for each in listed(tmp_path, "requirements.txt")]
    assert found == [("Squall", {"kafka", "s3"}), ("pinned", set()), ("not-squall", {"files"})]


def test_of_a_pyproject_only_the_dependencies_count(tmp_path):
    text = """
        project.description = "Like squall[s3]"
        project.dependencies = ["squall[kafka]"]
        project.optional-dependencies.all = ["squall[sql]"]
        dependency-groups.dev = ["squall[test]"]
        tool.poetry.dependencies.squall = {version = "*", extras = ["files"]}
    """
    write(tmp_path, {"pyproject.toml": text})
    assert list(map(str, listed(tmp_path, "pyproject.toml"))) == ["squall[kafka]", "squall[files]"]


IGNORED = "was not uploaded, because a .gitignore file lists it."
NO_FILE = "FileNotFoundError: [Errno 2] No such file or directory:"


@pytest.mark.parametrize(
    ("error", "explanation"),
    [
        (f"{NO_FILE} 'my model.bin'", f"my model.bin {IGNORED}"),
        (f"{NO_FILE} './data/a/b.csv'", f"data {IGNORED}"),
        (f"{NO_FILE} 'CODE/lib/../data/b.csv'", f"data {IGNORED}"),
        (f"{NO_FILE} '.env'", ".env was not uploaded, because files of that name usually hold"),
        ("ModuleNotFoundError: No module named 'lib.local'", f"lib/local.py {IGNORED}"),
        ("Error: ENOENT: no such file or directory, open 'data/b.csv'", f"data {IGNORED}"),
        ("Error: Cannot find module './local'", f"local.js {IGNORED}"),
        ("cat: data/b.csv: No such file or directory", f"data {IGNORED}"),
        (f"{NO_FILE} 'mistyped.bin'", None),
        (f"{NO_FILE} '/data/b.csv'", None),
        ("KeyError: 'data'", None),
    ],
)
def test_an_error_says_why_a_file_is_not_in_the_upload(tmp_path, error, explanation):
    project, code = tmp_path / "project", tmp_path / "resources"
    write(project, ["my model.bin", "data/b.csv", "lib/local.py", "local.js", ".env", "job.py"])
    write(project, {".gitignore": "*.bin\ndata/\nlocal.*"})
    with find_project(Choices(project / "job.py"), {}).packaged({}) as archive:
        zipfile.ZipFile(archive).extractall(tmp_path)
    error = error.replace("CODE", str(code))
    if explanation:
        assert explain(error, code).startswith(f"{error}\n{explanation}")
    else:
        assert explain(error, code) == error


@pytest.mark.parametrize("named", ["", "topologies/wordcount.clj"])
def test_a_project_in_the_clojure_dsl_is_told_what_to_do(tmp_path, named):
    for folder in "src", "topologies":
        (tmp_path / folder).mkdir()
    (tmp_path / "config.json").write_text('{"library": "", "topology_specs": "topologies/"}')
    (tmp_path / "topologies/wordcount.clj").write_text("(ns wordcount)")
    with pytest.raises(SquallError, match=r"Clojure DSL.*again as .*topologies/wordcount.py"):
        find_project(Choices(tmp_path / named), {})
