"""The `squall` command, as a user types it."""

import io
import json
import re
import shutil
import signal
import zipfile
from collections import Counter
from pathlib import Path

import pytest

import squall as package
from daemons import Daemon, squall
from tools import require
from topologies import bolt, spout
from waiting import until, until_gone

ROOT = Path(__file__).parents[3]
WORDCOUNT = ROOT / "examples/wordcount/topology.yaml"


def final_counts(output):
    rows = re.findall(r"^(\w+) +\d+/\d+ +([\d,]+) +[\d,]+ +([\d,]+) +([\d,]+) *$", output, re.M)
    return {name: [int(each.replace(",", "")) for each in counts] for name, *counts in rows}


def test_run_counts_the_words_of_a_real_text(tmp_path):
    text = (ROOT / "README.md").read_text()
    words = re.findall("[a-z]+", text.lower())
    (tmp_path / "text").write_text(
        "\n".join(" ".join(words[n : n + 9]) for n in range(0, len(words), 9))
    )
    result = squall("run", WORDCOUNT, "--for", 3, "-c", f"wordcount.file={tmp_path}/text")

    assert result.returncode == 0, result.stderr
    top = result.stdout.rpartition(f"Top words of {len(words):,}:")[2]
    shown = {word: int(count) for count, word in re.findall(r"top-6 INFO +(\d+) (\w+)\n", top)}
    assert list(shown.values()) == [count for _, count in Counter(words).most_common(10)]
    assert shown.items() <= Counter(words).items()
    assert final_counts(result.stdout)["count"] == [len(words), len(words), 0]
    assert "on 2 worker(s)" in result.stdout


def test_run_ends_on_ctrl_c_with_every_tuple_acked_and_no_process_left(tmp_path):
    require("node")
    run = Daemon(["run", ROOT / "examples/node-wordcount/topology.yaml"], tmp_path / "output")
    try:
        run.until_it_says("harbour=")
        pids = run.descendants()
    finally:
        assert run.stop(signal.SIGINT) == 0
    emitted, acked, failed = final_counts(run.output)["sentences"]
    assert (emitted, failed) == (acked, 0) and acked > 0
    until_gone(*pids)


def test_run_shows_why_a_component_does_not_start_and_fails(tmp_path):
    project = shutil.copytree(WORDCOUNT.parent, tmp_path / "project")
    (project / "resources/count.py").write_text("print('\x1b[2J')\nimport absent_module\n")
    result = squall("run", project / "topology.yaml", "--for", 0)
    assert result.returncode == 1
    assert "No module named 'absent_module'" in result.stdout
    assert "\x1b" not in result.stdout
    assert "Never started: count." in result.stderr


def test_submit_list_deactivate_activate_and_kill(cluster):
    def status():
        rows = [line.split() for line in cluster.squall("list").stdout.splitlines()]
        return next((row[1:4] for row in rows if row[0] == "wordcount"), None)

    assert cluster.squall("list").stdout == "No topologies running.\n"
    options = "-c", "topology.workers=1", "-c", "when=2027-01-01", "-c", "mine={a: [1, null]}"
    assert (
        "Submitted wordcount"
        in cluster.squall(*options[:2], "submit", WORDCOUNT, *options[2:]).stdout
    )
    conf = json.loads(cluster.call("getTopologyConf", cluster.summary("wordcount").id))
    assert (conf["when"], conf["mine"]) == ("2027-01-01", {"a": [1, None]})
    assert status() == ["ACTIVE", "6", "1"]

    again = cluster.squall("submit", WORDCOUNT)
    assert (again.returncode, again.stderr) == (1, "squall: wordcount is already alive\n")
    cluster.squall("deactivate", "wordcount")
    assert status()[0] == "INACTIVE"
    cluster.squall("activate", "wordcount")
    assert status()[0] == "ACTIVE"
    cluster.squall("kill", "wordcount", "-w", 600)
    until(lambda: status() is None)
    assert cluster.squall("kill", "wordcount").stderr == "squall: wordcount is not alive\n"


def test_a_command_of_any_length_runs_in_the_files_own_folder(tmp_path):
    (tmp_path / "data.txt").write_text("packed\n")
    (tmp_path / ".env").write_text("SECRET=1\n")
    (tmp_path / "flux.yaml").write_text(
        "name: t\nspouts:\n- id: s\n"
        "  className: org.apache.storm.flux.wrappers.spouts.FluxShellSpout\n"
        "  constructorArgs: [[cat, data.txt, .env]]\n"
    )
    output = squall("run", "flux.yaml", "--for", 0, cwd=tmp_path).stdout
    assert "stdout packed" in output and ".env: No such file" in output


@pytest.mark.parametrize("place", ["~/.storm", "STORM_CONF_DIR", "--config"])
def test_storm_yaml_is_read_where_storm_reads_it(cluster, tmp_path, monkeypatch, place):
    folder = tmp_path / ".storm"
    folder.mkdir()
    (folder / "storm.yaml").write_text(f"\ufeffnimbus.thrift.port: {cluster.port}\r\n")
    options = ["--config", folder / "storm.yaml"] if place == "--config" else []
    if not options:
        monkeypatch.setenv(*(("HOME", str(tmp_path)) if "~" in place else (place, str(folder))))
    assert squall(*options, "list").returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["list", "-c", "novalue"], "-c novalue: expected key=value"),
        (["list", "-c", "a=[1"], "-c a, line 1: not valid YAML"),
        (["list", "-c", "nimbus.thrift.port=high"], 'nimbus.thrift.port cannot be "high"'),
        (["list", "--config", "absent.yaml"], "absent.yaml: no such file"),
        (["run", "absent.yaml"], "absent.yaml: No such file or directory"),
    ],
)
def test_mistakes_get_one_line(arguments, message):
    result = squall(*arguments)
    assert result.returncode == 1
    assert message in result.stderr and result.stderr.count("\n") == 1


def test_a_wrong_type_names_file_key_and_value_and_a_slip_gets_a_hint(tmp_path):
    (tmp_path / "own.yaml").write_text(
        "topology.max.spout.pendng: 5\nsupervisor.slots.ports: [a]\n"
    )
    errors = squall("localconfvalue", "x", "--config", "own.yaml", cwd=tmp_path).stderr
    assert 'own.yaml: supervisor.slots.ports cannot be ["a"]' in errors
    assert "Did you mean topology.max.spout.pending?" in errors


def test_conf_values(cluster):
    assert squall("localconfvalue", "topology.workers").stdout == "topology.workers: 1\n"
    remote = cluster.squall("remoteconfvalue", "storm.local.dir", "-c", "nimbus.host=localhost")
    assert remote.stdout == f"storm.local.dir: {cluster.conf['storm.local.dir']}\n"


def test_kill_goes_on_past_an_unknown_name(cluster, submit):
    topology = submit(spout=spout())
    assert json.loads(cluster.squall("list", "--json").stdout)[0]["id"] == topology.id
    assert cluster.squall("kill", "-i", "absent").returncode == 0
    assert cluster.squall("kill", "absent", topology.name).returncode == 1
    topology.until_removed()


def test_monitor_and_get_errors(cluster, submit, tmp_path):
    topology = submit({"test.count": 10**9}, spout=spout(), lone=bolt(("false", ""), {}))
    options = "-i", 1, "-m", "spout", "--json", "-c", f"nimbus.thrift.port={cluster.port}"
    monitor = Daemon(["monitor", topology.name, *options], tmp_path / "monitor")
    try:
        until(lambda: any(json.loads(line)["emitted"] for line in monitor.output.split("\n")[:-1]))
    finally:
        monitor.stop(signal.SIGTERM)
    topology.error("lone", "exited")
    errors = json.loads(cluster.squall("get-errors", topology.name).stdout)["Comp-Errors"]
    assert list(errors) == ["lone"] and "exited with status 1" in errors["lone"]


def test_shell_uploads_a_folder_and_runs_a_program(cluster):
    result = cluster.squall("shell", WORDCOUNT.with_name("resources"), "echo", "--mine")
    flag, host, port, location = result.stdout.split()
    assert (flag, host, port) == ("--mine", "127.0.0.1", str(cluster.port))
    data = cluster.call("downloadChunk", cluster.call("beginFileDownload", location))
    assert "resources/split.py" in zipfile.ZipFile(io.BytesIO(data)).namelist()


def test_no_nimbus(ports):
    assert (
        "No Nimbus answers" in squall("list", "-c", f"nimbus.thrift.port={ports.reserve()}").stderr
    )


def test_version():
    assert package.__version__ in squall("version", "-c", "a=1").stdout
