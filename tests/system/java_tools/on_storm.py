"""Submit a jar to real Storm with `squall jar`, and print what `squall check` says of that cluster.

A program of its own, because it must move into a network namespace: Storm listens everywhere.
"""

import subprocess
import sys
from pathlib import Path

from harness.daemons import LOOPBACK, Daemons
from harness.isolation import isolate
from harness.systems import SQUALL, start_storm
from harness.topology import connect

if __name__ == "__main__":
    assert isolate()
    folder, jar = sys.argv[1:]
    with Daemons(Path(folder)) as daemons:
        port = start_storm(daemons, slots=1).nimbus
        with connect(daemons, port, slots=False):
            submit = [
                SQUALL,
                "jar",
                jar,
                "Submitting",
                "moving",
                "-c",
                f"nimbus.thrift.port={port}",
            ]
            subprocess.run(submit, check=True, stdout=sys.stderr)
            subprocess.run(
                [SQUALL, "check", "--nimbus", f"{LOOPBACK}:{port}", "--json"], check=True
            )
