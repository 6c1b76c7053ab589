"""A real Kafka broker on loopback, for benchmarks and tests."""

import subprocess
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from harness import peers

KAFKA_VERSION = "4.4.0"
_POM = Path(__file__).parents[1] / "kafka_files" / "pom.xml"
_CLUSTER_ID = "c3F1YWxsLWthZmthLXRlcw"  # any 16 bytes
_WAIT_SECS = 120
# A small heap and only the first tier of the compiler: for tests, which want a quick start.
SMALL_JVM = "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"


def kafka_lib() -> Path:
    version = f"-Dkafka.version={KAFKA_VERSION}"
    return peers.maven("kafka", peers.COPY_DEPENDENCIES, version, pom=_POM)


class Broker:
    """One node that is its own controller.

    `settings` add to its server.properties. In a value, `{NAME}` stands for the default of NAME.
    """

    def __init__(
        self,
        folder: Path,
        port: int,
        controller_port: int,
        settings: Mapping[str, object] = {},
        jvm: Iterable[str] = ("-Xmx512m",),
    ) -> None:
        self.address, self.controller_port = f"127.0.0.1:{port}", controller_port
        self._client = {"bootstrap.servers": self.address, "log_level": 0}
        self._java = [peers.require("java"), *jvm, "-cp", f"{kafka_lib()}/*"]
        self._file = folder / "server.properties"
        self.process: subprocess.Popen[bytes] | None = None
        own = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{controller_port}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
            "log.dirs": folder / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        }
        own |= {key: str(value).format_map(own) for key, value in settings.items()}
        folder.mkdir()
        self._file.write_text("".join(f"{key}={value}\n" for key, value in own.items()))
        tool = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", str(self._file)]
        result = subprocess.run([*self._java, *tool], capture_output=True, text=True)
        if result.returncode:
            raise peers.PeerError(f"Kafka refuses its settings:\n{result.stdout}{result.stderr}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Return once the broker serves a group's offsets, which is the last step of its start."""
        log = self._file.with_name("log")
        with log.open("a") as output:
            command = [*self._java, "kafka.Kafka", str(self._file)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output)
        deadline = time.monotonic() + _WAIT_SECS
        while self.process.poll() is None and time.monotonic() < deadline:
            with closing(self.consumer()) as consumer, suppress(KafkaException):
                consumer.committed([TopicPartition("any", 0)], timeout=2)
                return
        raise peers.PeerError(f"Kafka has not started:\n{log.read_text()}")

    def stop(self) -> None:
        """Shut down cleanly, so that the controller knows at once."""
        if self.process:
            self.process.terminate()
            self.process.wait()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def admin(self) -> AdminClient:
        return AdminClient(self._client)

    def consumer(self, group: str = "reader", settings: Mapping[str, object] = {}) -> Consumer:
        own = {"group.id": group, "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
        return Consumer({**self._client, **own, **settings})

    def producer(self, settings: Mapping[str, object] = {}) -> Producer:
        own = {"enable.idempotence": True, "partitioner": "murmur2_random"}
        return Producer({**self._client, **own, **settings})

    def create(self, topic: str, partitions: int = 1, config: Mapping[str, str] = {}) -> str:
        admin = self.admin()
        admin.create_topics([NewTopic(topic, partitions, 1, config=dict(config))])[topic].result()
        deadline = time.monotonic() + _WAIT_SECS
        while time.monotonic() < deadline:  # the broker learns of the topic after the controller
            with suppress(KafkaException):
                if len(self.ends(topic)) == partitions:
                    return topic
        raise peers.PeerError(f"Kafka has not made the topic {topic}")

    def delete(self, topic: str) -> None:
        admin = self.admin()
        admin.delete_topics([topic])[topic].result()

    def write(self, topic: str, records: Iterable[tuple[Any, Any]], **options: Any) -> None:
        """Write pairs of a key and a value, and wait for their delivery."""
        errors: list[object] = []
        producer = self.producer({"queue.buffering.max.messages": 0})
        for key, value in records:
            producer.produce(topic, value, key, callback=lambda e, _: errors.append(e), **options)
        if producer.flush(_WAIT_SECS) or any(errors):
            raise peers.PeerError(f"Could not write to {topic}: {set(map(str, errors))}")

    def ends(self, topic: str) -> list[int]:
        """The end offset of each partition."""
        with closing(self.consumer()) as consumer:
            places = _places(consumer, topic)
            return [consumer.get_watermark_offsets(each, _WAIT_SECS)[1] for each in places]

    def committed(self, group: str, topic: str) -> list[int]:
        """The group's offset in each partition. It is negative where there is none."""
        with closing(self.consumer(group)) as consumer:
            return [e.offset for e in consumer.committed(_places(consumer, topic), _WAIT_SECS)]

    def read(self, topic: str) -> list[Any]:
        """All the records that the topic has now."""
        messages = []
        settings = {"enable.partition.eof": True, "fetch.wait.max.ms": 10}
        with closing(self.consumer(settings=settings)) as consumer:
            unfinished = {each.partition for each in _places(consumer, topic)}
            consumer.assign([TopicPartition(topic, number, 0) for number in unfinished])
            while unfinished:
                for message in consumer.consume(10_000, 0.05):
                    if message.error():
                        unfinished.discard(message.partition())
                    else:
                        messages.append(message)
        return messages


def _places(consumer: Consumer, topic: str) -> list[TopicPartition]:
    numbers = consumer.list_topics(topic, _WAIT_SECS).topics[topic].partitions
    return [TopicPartition(topic, number) for number in sorted(numbers)]
