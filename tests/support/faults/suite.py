"""Runs seeds, each in namespaces of its own, and adds up their results."""

import json
import os
import statistics
import subprocess
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import jars
from faults.exact.servers import install_kafka

BOUND_SECS = 60
# The shell is the namespace's first process: it reaps orphans, and its end kills all the others.
_CONFINED = [
    "unshare",
    "--net",
    "--mount",
    "--pid",
    "--fork",
    "--mount-proc",
    "--kill-child",
    "sh",
    "-c",
]


def run_seed(folder, seed, faults, bound=BOUND_SECS, python_path=(), kafka=True):
    if kafka:
        install_kafka()
    folder.mkdir(parents=True)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, [*python_path, Path(__file__).parents[1]])),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        "STORM_CONF_DIR": str(folder),
        "STORM_HOME": str(jars.storm_home()),
    }
    (folder / "storm.yaml").write_text("{}")
    python = sys.executable, "-P", "-Wignore"  # streamparse's imports warn
    run = [*python, "-m", "faults.run", str(seed), str(faults), str(bound), folder]
    run += ["kafka"] if kafka else []
    with (folder / "story.txt").open("w") as story:
        subprocess.run(
            [*_CONFINED, '"$@"; exit $?', "sh", *run], env=environment, stdout=story, check=True
        )
    return json.loads((folder / "result.json").read_text())


def violations(result):
    return {name: cases for name, cases in result["findings"].items() if cases}


def summary(results):
    faults = Counter(kind for each in results for kind in each["faults"])
    recoveries = [seconds for each in results for seconds in each["recoveries"]] or [0]
    rows = {"faults": faults.total(), **{f"  {kind}": faults[kind] for kind in sorted(faults)}}
    for name in results[0]["counts"]:
        rows[name] = sum(each["counts"][name] for each in results)
    for name in results[0]["findings"]:
        rows[name] = sum(len(each["findings"][name]) for each in results)
    rows["rounds"] = sum(len(each["recoveries"]) for each in results)
    rows["recovery, median s"] = round(statistics.median(recoveries), 1)
    rows["recovery, longest s"] = round(max(recoveries), 1)
    return "\n".join(f"{name:<30}{value:>10,}" for name, value in rows.items())
