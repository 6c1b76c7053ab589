"""Python projects, through the commands that users type."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from daemons import Daemon, as_options, squall
from projects import wheel, write
from waiting import until

ROOT = Path(__file__).parents[3]
VERSION = """
    import importlib.util

    import tinylib

    import squall.drpc
    from squall import DRPCFunction, Topology

    class Version(DRPCFunction):
        def call(self, args):
            return [tinylib.VERSION, bool(importlib.util.find_spec("kazoo"))]

    class Job(Topology):
        function = Version.spec("{name}")
"""
GREETING = """
    from squall import Bolt, Spout, Topology

    class Once(Spout):
        outputs = ["text"]

        def activate(self):
            self.emit(["{text}"], tup_id=1)

        def next_tuple(self):
            pass

        def ack(self, tup_id):
            print("it is acked")

    class Say(Bolt):
        def initialize(self, conf, context):
            {initialize}

        def process(self, tup):
            {process}
            print("said", tup.values.text)

    class Job(Topology):
        once = Once.spec()
        say = Say.spec(inputs=once)
"""


def greeting(text="hello", initialize="pass", process="pass"):
    return {"topology.py": GREETING.format(text=text, initialize=initialize, process=process)}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", f"{os.environ['XDG_CACHE_HOME']}/uv")
    monkeypatch.setenv("LEIN_ROOT", "1")  # without it, sparse does nothing for root
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture
def cli(cluster):
    """Runs a command on the shared cluster, and kills what it has submitted."""

    def names():
        return {each.name for each in cluster.call("getClusterInfo").topologies}

    before, ports = names(), {k: cluster.conf[k] for k in ("nimbus.thrift.port", "drpc.port")}
    yield lambda *words, **options: squall(*words, *as_options(ports), **options)
    cluster.squall("kill", "-i", "-w", 0, "none", *(names() - before))


def run_pytest(folder):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def answered(cli, words, answer):
    return result if answer in (result := cli(*words)).stdout else None


@pytest.mark.parametrize("page", ["docs/tutorial.md", "docs/tutorial-bolts.md"])
def test_the_tutorial(tmp_path, cli, page):
    folder, blocks = (
        tmp_path / "errors",
        re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.S),
    )
    commands = 0
    for kind, text in blocks:
        if kind != "console":
            name, _, content = text.partition("\n")
            write(folder, {name.removeprefix("# "): content})
        for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
            command, *expected = step.splitlines()
            program, *words = shlex.split(command)
            run = squall if words[:1] == ["run"] else cli
            result = run_pytest(folder) if program == "pytest" else run(*words, cwd=folder)
            if words[:1] == ["drpc-client"]:  # a count is served before the log has been read
                result = until(partial(answered, cli, words, expected[0]))
            assert result.returncode == 0, result.stdout + result.stderr
            assert all(each in result.stdout for each in expected), result.stdout
            commands += 1
    assert commands == 7


def test_init_writes_a_project_that_passes_its_test_and_runs(tmp_path):
    assert squall("init", tmp_path / "words").returncode == 0
    assert "2 passed" in run_pytest(tmp_path / "words").stdout
    result = squall("run", "--for", 4, cwd=tmp_path / "words")
    assert result.returncode == 0 and "Running words" in result.stdout
    assert re.search(r"squall: \d", result.stdout), result.stdout
    again = squall("init", tmp_path / "words")
    assert again.returncode == 1 and "already has" in again.stderr


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("inputs=once", "inputs=once['x']", "topology.py, line 26: Once has no stream [x]"),
        ("from squall", "import absent\n    from squall", 'topology.py", line 2, in <module>'),
        ("class Job(Topology):", "class Job:", "must define one Topology class"),
        ("class Job", "raise SystemExit(3)\n    class Job", "exited with status 3"),
    ],
)
def test_a_mistake_is_reported_before_anything_starts(tmp_path, old, new, expected):
    write(tmp_path, {"topology.py": greeting()["topology.py"].replace(old, new)})
    result = squall("submit", cwd=tmp_path)
    assert result.returncode == 1 and expected in result.stderr
    assert "describe.py" not in result.stderr


def test_submit_tells_why_a_task_did_not_start(tmp_path, cli):
    result = cli("submit", write(tmp_path / "broken", greeting(initialize="conf['db.url']")))
    assert result.returncode == 1
    for text in "say did not start", "KeyError: 'db.url'", "in initialize", "squall kill broken":
        assert text in result.stderr
    assert result.stderr.count("Traceback") == 1


def test_a_task_that_misses_a_file_says_that_git_ignores_it(tmp_path, cli):
    files = greeting(initialize="open('model.bin')") | {".gitignore": "*.bin", "model.bin": ""}
    result = cli("submit", write(tmp_path / "ignoring", files))
    assert "model.bin was not uploaded, because a .gitignore file lists it" in result.stderr


def test_submit_shows_progress_in_a_terminal(tmp_path, cluster, cli):
    ours, theirs = pty.openpty()
    command = ["squall", "submit", write(tmp_path / "shown", greeting())]
    options = as_options({"nimbus.thrift.port": cluster.port})
    with subprocess.Popen(command + options, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):  # EIO is its end
            while data := terminal.read(4096):
                shown += data
    assert b"Uploading" in shown


def test_two_topologies_get_their_own_versions_and_the_supervisors_squall(tmp_path, cluster, cli):
    old, new = tmp_path / "old", tmp_path / "new"
    for folder in old, new:
        write(folder, {"topology.py": VERSION.format(name=folder.name)})
        for version in "1.0", "2.0":
            wheel(folder / "wheels", "tinylib", version, requires=["squall"])
    listed = "\ufeff--no-index\r\n--find-links wheels\r\nTinyLib == 1.0\r\nsquall>=99\r\n"
    (old / "requirements.txt").write_bytes(listed.encode())
    pyproject = """
        [project]
        name = "new"
        version = "1"
        dependencies = ["tinylib>1", "squall"]

        [tool.uv]
        no-index = true
        find-links = ["wheels"]
    """
    write(new, {"pyproject.toml": pyproject})
    for folder in old, new:
        result = cli("submit", folder)
        assert result.returncode == 0, result.stderr
    answers = json.loads(cli("drpc-client", "old", "", "new", "", "--json").stdout)
    assert list(map(json.loads, answers)) == [["1.0", False], ["2.0", False]]

    environments = Path(cluster.conf["storm.local.dir"], "supervisor/environments")
    built = set(environments.iterdir())
    write(old, {"more.py": ""})
    assert cli("update", old).returncode == 0
    assert set(environments.iterdir()) == built


def test_a_lock_file_pins_the_versions(tmp_path, cli):
    pyproject = "[project]\nname='a'\nversion='1'\ndependencies=['tinylib']\n[tool.uv]\n"
    files = {"pyproject.toml": pyproject + "no-index=true\nfind-links=['wheels']"}
    folder = write(tmp_path / "locked", files | {"topology.py": VERSION.format(name="locked")})
    wheel(folder / "wheels", "tinylib", "1.0")
    subprocess.run(["uv", "lock", "--python", sys.executable], cwd=folder, check=True)
    wheel(folder / "wheels", "tinylib", "2.0")
    result = cli("submit", folder)
    assert result.returncode == 0, result.stderr
    assert '["1.0"' in cli("drpc-client", "locked", "").stdout


def test_a_failed_build_on_a_supervisor_is_shown_to_the_submitter(tmp_path, cli):
    wheel(tmp_path / "wheels", "tinylib", "1.0")
    listed = "--no-index\n-f ${ONLY_ON_THE_LAPTOP}\ntinylib"
    files = {"prod.txt": listed, "requirements.txt": "", "topology.py": VERSION.format(name="f")}
    folder, laptop = write(tmp_path, files), {"ONLY_ON_THE_LAPTOP": str(tmp_path / "wheels")}
    assert "Is it in the requirements file?" in cli("submit", folder).stderr

    options = "--name", "lacking", "-c", "topology.python.requirements=prod.txt"
    result = cli("submit", folder, *options, env=os.environ | laptop)
    assert result.returncode == 1 and "Submitted lacking" in result.stdout
    assert "Cannot install what prod.txt asks for" in result.stderr


def test_submit_says_when_there_is_no_slot(tmp_path, own_cluster):
    own_cluster.start("nimbus")
    result = own_cluster.squall("submit", write(tmp_path / "job", greeting()))
    assert result.returncode == 1 and "no slot" in result.stderr


def test_a_files_name_need_not_be_an_identifier_but_must_be_free(tmp_path, cli):
    write(tmp_path, dict.fromkeys(["word-count.py", "wave.py"], greeting()["topology.py"]))
    assert cli("submit", tmp_path / "word-count.py").returncode == 0
    assert "whose name no library has" in cli("submit", tmp_path / "wave.py").stderr


def test_reload_runs_each_version_that_loads(tmp_path):
    run = Daemon(["run", "--reload"], tmp_path / "output", cwd=write(tmp_path, greeting("first")))
    try:
        run.until_it_says("said first")
        first = (tmp_path / "topology.py").read_text()
        write(tmp_path, {"topology.py": "def broken("})
        run.until_it_says("SyntaxError")
        write(tmp_path, {"topology.py": first + "    config = {'topology.name': 'a/b'}"})
        run.until_it_says("'a/b' is not valid")
        write(tmp_path, greeting("second"))
        run.until_it_says("said second")
    finally:
        assert run.stop() == 0
    assert run.output.count("Running ") == 2  # its own output, in the folder, is no change


def test_debug_prompts_at_a_breakpoint_while_timeouts_wait(tmp_path):
    write(tmp_path / "job", greeting(process="breakpoint()"))
    hasty = {"topology.message.timeout.secs": 1, "supervisor.worker.timeout.secs": 2}
    command = ["squall", "run", "--debug", "--for", "0.5", tmp_path / "job", *as_options(hasty)]
    script = "p tup.values.text.upper()\n!import time; time.sleep(3.5)\ncontinue\n"
    result = subprocess.run(command, input=script, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert "(Pdb) 'HELLO'" in result.stdout and "it is acked" in result.stdout

    passed_over = squall("run", "--for", 0.5, tmp_path / "job").stdout
    assert "squall run --debug" in passed_over and "it is acked" in passed_over


@pytest.mark.parametrize("library", ["streamparse", "squall"])
def test_streamparses_quickstart_needs_only_its_address(tmp_path, cluster, cli, library):
    subprocess.run(["sparse", "quickstart", "words"], cwd=tmp_path, check=True, capture_output=True)
    folder = tmp_path / "words"
    config = json.loads((folder / "config.json").read_text())
    config["envs"]["prod"]["nimbus"] = f"127.0.0.1:{cluster.port}"
    (folder / "config.json").write_text(json.dumps(config))
    for pattern in ["src/**/*.py", "[tv]*/wordcount.*"] if library == "squall" else []:
        if pattern.startswith("["):
            halfway = squall("run", "-c", "topology.python.requirements=null", cwd=folder)
            assert "change the import in every file" in halfway.stderr
        for path in folder.glob(pattern):
            path.write_text(path.read_text().replace("streamparse", "squall"))

    result = squall("run", "--for", 2, cwd=folder)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "counted [1,000] words" in result.stdout
    if library == "squall":
        assert "Every task has started" in squall("submit", cwd=folder).stdout
        assert cluster.summary("wordcount").num_tasks == 3
