"""One seed on one cluster: rounds of faults, each followed by a wait for recovery.

Started as `python -m faults.run SEED FAULTS BOUND FOLDER [kafka]`, it writes
`FOLDER/result.json`.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import jars
from daemons import OWN_TRACEBACK
from faults.audit import Audit
from faults.exact.pipeline import Pipeline
from faults.exact.records import SIDES
from faults.kinds import INSTANT, Faults, NoTargetError
from faults.orders import Job, Orders
from faults.testbed import KEEPERS, Testbed
from faults.versions import RATE, Numbers

_ROUND_SIZES = 1, 3, 5, 7, 9, 11
_SPACING_SECS = 0.5  # between the faults of a round, on average
# Too short to be noticed; past the timeouts of the testbed; past the silence that workers allow.
_DURATIONS = (0.1, 2), (0.1, 2), (2, 5), (5, 8), (5, 8), (10, 13)
_RESIZABLE = *SIDES, "parse", "count", "join", "sums", "sql", "files"
_PATIENCE_SECS = 120  # with the cluster's start, and with a command
_SAY_SECS = 3  # what a recovery is waiting for


class NotRecoveredError(Exception):
    pass


class Run:
    def __init__(self, testbed, exact, folder, seed, bound):
        self._testbed = testbed
        self._exact = exact
        self._folder = folder
        self._random = Random(seed)
        self._bound = bound
        self._notes = folder / "notes"
        self._notes.mkdir()
        self._numbers = Numbers(self._notes)
        jobs = [
            Job("main", self._numbers.version, (2, 3, 4, 5), ("split", "sink")),
            Job("exact", exact.version, (1, 2, 3), _RESIZABLE, is_checkpointed=True),
        ]
        self._orders = Orders(jobs, _PATIENCE_SECS)
        self._faults = Faults(testbed, self._orders)
        self._audit = Audit()
        self._deck = []
        self._struck = []
        self._recoveries = []

    def perform(self, total):
        problems = []
        try:
            self._orders.submit(self._random)
            self._wait("start", self._what_is_amiss, _PATIENCE_SECS)
            self._wait("start", lambda: self._exact.behind(1), _PATIENCE_SECS)
            while len(self._struck) < total:
                self._round(min(total - len(self._struck), self._random.choice(_ROUND_SIZES)))
        except NotRecoveredError as error:
            problems.append(str(error))
        self._exact.end_input()
        offered = self._numbers.offered + RATE
        (self._folder / "end").write_text(str(offered))
        (self._folder / "end").replace(self._notes / "end")
        try:
            if not problems:
                self._wait("end", lambda: self._unacked(offered), self._bound)
                self._wait("end", self._exact.missing, self._bound)
                for name in self._orders.alive:
                    self._orders.kill(name, 5)
                self._wait("clean-up", self._what_is_amiss, self._bound)
        except NotRecoveredError as error:
            problems.append(str(error))
        self._testbed.halt()
        return self._result(offered, problems)

    def _round(self, size):
        random, orders = self._random, self._orders
        kinds = [self._draw() for _ in range(size)]
        if "kill topology" in kinds and orders.victim in {None, *orders.killed}:
            orders.submit_victim()
            self._wait("submit", self._what_is_amiss, self._bound)
        self._faults.find_leader()
        plans = [
            (kind, random.uniform(0, _SPACING_SECS * (size - 1)), Random(random.random()))
            for kind in kinds
        ]
        with ThreadPoolExecutor(size) as pool:
            healed_at = max(pool.map(self._inflict, *zip(*plans, strict=True)))
        if not healed_at:
            return
        deadline = healed_at + self._bound
        self._wait("recovery", self._what_is_amiss, deadline - time.monotonic())
        offered, fed = self._numbers.offered, self._exact.offered
        self._wait("recovery", lambda: self._unacked(offered), deadline - time.monotonic())
        self._wait("recovery", lambda: self._exact.behind(fed), deadline - time.monotonic())
        self._recoveries.append(time.monotonic() - healed_at)
        if self._recoveries[-1] > self._bound:
            raise NotRecoveredError(f"recovery took {self._recoveries[-1]:.0f} s")
        _say(f"recovered in {self._recoveries[-1]:.1f} s, after {len(self._struck)} faults")
        self._wait("ZooKeeper", self._keepers_down, _PATIENCE_SECS)

    def _draw(self):
        """From a deck, so that even a short run has every kind."""
        if not self._deck:
            self._deck = self._random.sample(list(self._faults.kinds), len(self._faults.kinds))
        return self._deck.pop()

    def _inflict(self, kind, delay, random):
        """Return when it was over. The time that Nimbus takes to accept an order is recovery."""
        seconds = 0 if kind in INSTANT else random.uniform(*random.choice(_DURATIONS))
        time.sleep(delay)
        began_at = time.monotonic()
        try:
            with self._faults.kinds[kind](random) as target:
                _say(f"{kind}: {target}, for {seconds:.1f} s")
                self._struck.append(kind)
                time.sleep(seconds)
        except NoTargetError:
            self._deck.append(kind)
            return 0.0
        return time.monotonic() if seconds else began_at

    def _unacked(self, offered):
        self._audit.read(self._notes)
        first = self._audit.acked_below
        return f"{first} is not acked" if first < offered else None

    def _keepers_down(self):
        return [each for each in KEEPERS if not self._testbed.keeper_serves(each)]

    def _what_is_amiss(self):
        for host in self._testbed.hosts.values():
            for daemon in host.daemons.values():
                if daemon.process.poll() is not None:
                    raise NotRecoveredError(f"a daemon has exited: see {daemon.log}")
        return self._orders.what_is_amiss(self._testbed.census)

    def _wait(self, what, amiss, seconds):
        deadline, say_at = time.monotonic() + seconds, time.monotonic() + _SAY_SECS
        while problem := amiss():
            if time.monotonic() > say_at:
                say_at += _SAY_SECS
                _say(f"  {problem}")
            if time.monotonic() > deadline:
                raise NotRecoveredError(f"no {what} in time: {problem}")
            time.sleep(0.25)

    def _result(self, offered, problems):
        self._audit.read(self._notes)
        findings = self._audit.findings(offered) | {"back from the dead": list(self._orders.risen)}
        findings |= self._exact.findings()
        logs = [*self._folder.glob("*.log"), *self._folder.glob("*/state/logs/*/*/*/worker.log")]
        texts = {path.relative_to(self._folder): path.read_text(errors="replace") for path in logs}
        findings["tracebacks"] = [str(k) for k, text in texts.items() if OWN_TRACEBACK.search(text)]
        return {
            "faults": self._struck,
            "recoveries": self._recoveries,
            "findings": findings | {"not recovered": problems},
            "counts": {
                "numbers": offered,
                "fails": self._audit.fails,
                "duplicates": self._audit.duplicates,
                "updates undone": self._orders.undone,
                **self._exact.counts(),
            },
        }


def _say(text):
    print(time.strftime("%H:%M:%S"), text, flush=True)


def main(seed, total, bound, folder, kafka=None):
    folder = Path(folder)
    with (
        Testbed(folder, jars.storm(), with_kafka=bool(kafka)) as testbed,
        Pipeline(testbed.servers, folder) as exact,
    ):
        result = Run(testbed, exact, folder, int(seed), float(bound)).perform(int(total))
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
