"""Apache Storm as the benchmarks start it. It prints its ports, and runs until its input ends.

A program of its own, because `Daemons` adopts and ends every descendant of its process.
"""

import sys
from pathlib import Path
from select import select

from harness.daemons import Daemons
from harness.systems import start_storm
from harness.topology import connect

SLOTS = 12  # Storm keeps a killed topology's slots for some time.

with Daemons(Path(sys.argv[1])) as daemons:
    ports = start_storm(daemons, SLOTS, drpc=True)
    with connect(daemons, ports.nimbus):
        print(*ports, flush=True)
    while not select([sys.stdin], [], [], 0.5)[0]:
        daemons.reap_orphans()
