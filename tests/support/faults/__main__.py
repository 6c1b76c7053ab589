"""The fault suite's long run, which needs root."""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jars
from faults.suite import run_seed, summary, violations

parser = argparse.ArgumentParser(prog="make faults ARGS=", description=__doc__)
parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 11))
parser.add_argument("--faults", type=int, default=100, help="for each seed")
# A seed keeps one and a half cores busy. With less, its pipelines cannot catch up after a fault.
parser.add_argument("--jobs", type=int, default=os.cpu_count() // 2 or 1, help="seeds at a time")
options = parser.parse_args()

jars.storm()  # the runs themselves have no network to install it from
folder = Path(tempfile.mkdtemp(prefix="squall-faults-"))
print(f"Each seed's story.txt and logs are in {folder}", flush=True)


def run(seed):
    result = run_seed(folder / str(seed), seed, options.faults)
    found = {name: cases[:5] for name, cases in violations(result).items()}
    print(f"Seed {seed}: {found or 'passed'}", flush=True)
    return result


with ThreadPoolExecutor(options.jobs) as pool:
    results = list(pool.map(run, options.seeds))
print(summary(results))
sys.exit(any(map(violations, results)))
