"""The faults. Each is a block, which picks a target, strikes as it begins, and heals as it ends."""

import signal
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import psutil

from faults.exact.servers import ADDRESS
from faults.testbed import DAEMONS, HOSTS, KEEPERS

# These need no healing, so they last no time.
INSTANT = (
    *(f"kill {noun}" for noun in ("child", "JVM", "worker", "storage", "topology")),
    "rebalance",
    "update",
)


class NoTargetError(Exception):
    """Other faults have them all. This one does not count."""


class Faults:
    def __init__(self, testbed, orders):
        self._testbed = testbed
        self._orders = orders
        self._busy = set()
        self._lock = threading.Lock()
        self._changing = threading.Lock()  # Nimbus takes one change to a topology at a time
        self._leader = []  # as last seen
        strikes = {"kill": self._kill, "pause": self._pause}
        self.kinds = {
            **{
                f"{verb} {noun}": partial(self._in_each_pipeline, strike, noun)
                for noun in ("child", "JVM", "worker")
                for verb, strike in strikes.items()
            },
            **{
                f"{verb} {noun}": partial(strike, noun)
                for noun in ("supervisor", "leader", "ZooKeeper node")
                for verb, strike in strikes.items()
            },
            "kill storage": partial(self._kill, "storage", is_exact=True),
            "crash PostgreSQL": partial(self._upset_postgres, testbed.servers.postgres_crashed),
            "pause PostgreSQL": partial(self._upset_postgres, testbed.servers.postgres_paused),
            "kill host": self._kill_host,
            "unplug host": partial(self._unplug, HOSTS),
            "unplug ZooKeeper node": partial(self._unplug, KEEPERS),
            "cut one way between hosts": self._cut_between_hosts,
            "cut host from ZooKeeper": self._cut_from_zookeeper,
            "fill disk": self._fill_disk,
            "rebalance": partial(self._change, orders.rebalance),
            "update": partial(self._change, orders.update),
            "kill topology": self._kill_topology,
        }

    def find_leader(self):
        """Its host, in a list. Other faults may keep Nimbus from saying."""
        if host := self._orders.leader():
            self._leader = [host]
        return self._leader

    @contextmanager
    def _taking(self, random, what, candidates):
        with self._lock:
            free = [each for each in candidates if (what, each) not in self._busy]
            if not free:
                raise NoTargetError
            chosen = random.choice(free)
            self._busy.add((what, chosen))
        try:
            yield chosen
        finally:
            self._busy.remove((what, chosen))

    @contextmanager
    def _target(self, noun, random, is_exact):
        """Yields a description, the process, and what starts it again unless Squall must."""
        testbed = self._testbed
        if noun in ("child", "JVM", "worker", "storage"):
            found = (each for each in testbed.census() if each.kind == noun)
            seen = {each.process.pid: each for each in found if each.is_exact == is_exact}
            with self._taking(random, "pid", sorted(seen, key=lambda p: str(seen[p][:3]))) as pid:
                yield f"{seen[pid].host} {seen[pid].name}", seen[pid].process, None
        elif noun == "ZooKeeper node":
            with self._taking(random, noun, KEEPERS) as address:
                restart = partial(testbed.start_keeper, address)
                yield address, testbed.keepers[address].process, restart
        else:
            hosts = HOSTS
            if noun == "leader":
                noun, hosts = "nimbus", self.find_leader()
            with self._taking(random, noun, hosts) as address:
                host = testbed.hosts[address]
                yield address, host.daemons[noun].process, partial(host.start, noun)

    @contextmanager
    def _in_each_pipeline(self, strike, noun, random):
        with ExitStack() as stack:
            names = []
            for is_exact in False, True:
                with suppress(NoTargetError):
                    names.append(stack.enter_context(strike(noun, random, is_exact)))
            if not names:
                raise NoTargetError
            yield " and ".join(names)

    @contextmanager
    def _kill(self, noun, random, is_exact=False):
        with self._target(noun, random, is_exact) as (name, process, restart):
            _strike(process, signal.SIGKILL)
            if restart:
                process.wait()
            yield name
            if restart:
                restart()

    @contextmanager
    def _pause(self, noun, random, is_exact=False):
        with self._target(noun, random, is_exact) as (name, process, _):
            _strike(process, signal.SIGSTOP)
            yield name
            with suppress(psutil.NoSuchProcess):  # Squall has taken it for hung
                process.send_signal(signal.SIGCONT)

    @contextmanager
    def _kill_host(self, random):
        address = random.choice(HOSTS)
        host = self._testbed.hosts[address]
        with ExitStack() as stack:
            for name in DAEMONS:
                stack.enter_context(self._taking(random, name, [address]))
            host.kill()
            yield address
            for name in DAEMONS:
                host.start(name)

    @contextmanager
    def _upset_postgres(self, upset, random):
        with self._taking(random, "PostgreSQL", [ADDRESS]) as address, upset():
            yield address

    @contextmanager
    def _unplug(self, addresses, random):
        with self._taking(random, "cable", addresses) as address:
            self._testbed.network.unplug(address)
            yield address
            self._testbed.network.plug(address)

    @contextmanager
    def _cut_between_hosts(self, random):
        pairs = [(a, b) for a in HOSTS for b in HOSTS if a != b]
        with (
            self._taking(random, "route", pairs) as (source, target),
            self._testbed.spaces[source].losing_packets_to([target]),
        ):
            yield f"{source} to {target}"

    @contextmanager
    def _cut_from_zookeeper(self, random):
        with (
            self._taking(random, "routes to ZooKeeper", HOSTS) as address,
            self._testbed.spaces[address].losing_packets_to(KEEPERS),
        ):
            yield address

    @contextmanager
    def _fill_disk(self, random):
        with (
            self._taking(random, "disk", HOSTS) as address,
            self._testbed.hosts[address].disk.full(random.random() < 0.5),
        ):
            yield address

    @contextmanager
    def _change(self, change, random):
        if not self._changing.acquire(blocking=False):
            raise NoTargetError
        try:
            change(random)
        finally:
            self._changing.release()
        yield "both pipelines"

    @contextmanager
    def _kill_topology(self, random):
        name = self._orders.victim
        with self._taking(random, "topology", {name} - self._orders.killed):
            self._orders.kill(name, random.choice([0, 3]))
        yield name


def _strike(process, number):
    try:
        process.send_signal(number)
    except psutil.NoSuchProcess:
        raise NoTargetError from None
