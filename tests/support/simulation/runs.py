"""Runs a job in a simulated cluster, and checks its result."""

import random
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from functools import partial
from itertools import accumulate
from unittest.mock import patch

from simulation import jobs
from simulation.cluster import Cluster
from squall.checkpoints import participant
from squall.state.store.database import Sqlite
from squall.stream.values import decode

DEADLOCK_SECS = 120  # after the last fault has healed
_run = Sqlite.run


class WrongResultError(AssertionError):
    pass


def _run_without_fsync(self, statement, *arguments):
    rows = _run(self, "PRAGMA synchronous = OFF") if statement.startswith("PRAGMA") else []
    return rows if "synchronous" in statement else _run(self, statement, *arguments)


@contextmanager
def simulated(job, seed=0, faults=0, conf=None):
    chance, outside = random.Random(f"{job.__name__} {seed}"), jobs.Outside()
    conf = {
        "topology.checkpoint.interval.secs": chance.choice([None, 0, 0.1]),
        "topology.sleep.spout.wait.strategy.time.ms": 100,
    } | (conf or {})
    topology = partial(jobs.topology, job, outside)
    with (
        patch.object(Sqlite, "run", _run_without_fsync),
        patch.object(participant, "OVERFLOW_BYTES", 400),  # a few tuples fill a gate
        tempfile.TemporaryDirectory() as folder,
        closing(Cluster(topology, conf, folder, chance, faults)) as cluster,
    ):
        try:
            yield cluster, outside
        except BaseException as error:
            error.add_note(f"With the seed {seed} and the faults {cluster.history}")
            error.add_note("\n".join(["The last errors:", *cluster.journal.errors[-3:]]))
            raise


def run_to_rest(job, cluster, outside):
    bad = jobs.SET_ASIDE[job]

    def is_done():
        return (
            cluster.clock.now >= cluster.healed_at
            and len({row[0] for row in outside.rows}) >= jobs.RECORDS - len(bad)
            and len(outside.acked) == len(outside.readers)
            and cluster.is_at_rest
            and len(cluster.dead_letters()) >= len(bad)
        )

    if not cluster.run_until(is_done, DEADLOCK_SECS):
        raise WrongResultError("Records are lost or stuck")


def run_to_end(cluster):
    assert cluster.run_until(lambda: cluster.is_finished, DEADLOCK_SECS), "The job never ends"


def keep_asking(cluster):
    """Returns the DRPC requests by id, as they are made."""
    asked = {}

    def ask():
        argument = f"word {len(asked)}"
        if id_ := cluster.request(argument):
            asked[id_] = argument
        cluster.clock.after(cluster.chance.uniform(0, 0.5), ask)

    ask()
    return asked


def checked_result(job, cluster, outside):
    """The records that were counted, and those that were set aside."""
    for key in range(jobs.KEYS):  # its rows must be those of one unbroken run, in some order
        own = sorted((count, total, n) for n, of, count, total in outside.rows if of == key)
        if [each[:2] for each in own] != list(enumerate(accumulate(e[2] for e in own), 1)):
            raise WrongResultError(f"The counts, totals and records of the key {key} are {own}")
    counted = _without_rereads([row[0] for row in outside.rows], outside)
    set_aside = _without_rereads([decode(e.payload)[0] for e in cluster.dead_letters()], outside)
    bad = jobs.SET_ASIDE[job]
    if (counted, set_aside) != ([n for n in range(jobs.RECORDS) if n not in bad], sorted(bad)):
        raise WrongResultError(f"It has set {set_aside} aside, and counted {counted}")
    return counted, set_aside


def _without_rereads(records, outside):
    """Only a new process of a spout that cannot rewind may repeat a record, and only once."""
    counts = Counter(records)
    for n, readers in outside.readers.items():
        if counts[n] <= len(readers):
            counts[n] = min(counts[n], 1)
    return sorted(counts.elements())
