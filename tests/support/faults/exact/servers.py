"""PostgreSQL and Kafka, on a host of the testbed. No route leads there from outside it."""

import signal
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil

from jars import ROOT
from postgres import Postgres

sys.path.append(str(ROOT / "benchmarks"))
from harness.broker import SMALL_JVM, Broker, kafka_lib

ADDRESS = "192.0.2.30"
KAFKA = f"{ADDRESS}:9094"


def install_kafka():
    """Call it before a run, which has no network to install from."""
    kafka_lib()


class Servers(ExitStack):
    def __init__(self, network, folder, with_kafka):
        super().__init__()
        self.space = network.add_host(ADDRESS)
        self.postgres = self.enter_context(Postgres(5432, host=ADDRESS))
        self._start_postgres()
        self.state, self.results = (self.postgres.create_database() for _ in range(2))
        self.broker = self._start_kafka(folder / "kafka") if with_kafka else None

    def _start_postgres(self):
        with self.space.entered():
            self.postgres.start()

    def _start_kafka(self, folder):
        """The broker's own methods use its loopback, so call them with `space` entered."""
        settings = {
            "listeners": f"{{listeners}},HOSTS://{KAFKA}",
            "listener.security.protocol.map": ",".join(
                f"{name}:PLAINTEXT" for name in ("CONTROLLER", "PLAINTEXT", "HOSTS")
            ),
        }
        with self.space.entered():
            broker = self.enter_context(Broker(folder, 9092, 9093, settings, SMALL_JVM))
            broker.start()
        return broker

    @contextmanager
    def postgres_crashed(self):
        self.postgres.stop()
        yield
        self._start_postgres()

    @contextmanager
    def postgres_paused(self):
        """The main process stops first, so that it starts no other meanwhile."""
        (main,) = (each for each in psutil.Process().children() if is_postgres(each))
        main.suspend()
        processes = [main, *main.children()]
        _signal(processes, signal.SIGSTOP)
        yield
        _signal(processes, signal.SIGCONT)


def is_postgres(process):
    with suppress(psutil.Error):
        return process.name() == "postgres"
    return False


def _signal(processes, number):
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            each.send_signal(number)
