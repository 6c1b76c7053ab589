"""One component under test, in a topology made for it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from squall.runtime.tuples import Tuple
from squall.sdk.bolt import Bolt
from squall.sdk.specs import Grouping, Spec, Stream
from squall.sdk.spout import Spout
from squall.sdk.topology import Topology
from squall.stream.python_values import decode, encode_line
from squall.stream.topology import DEFAULT_STREAM
from squall.testing.cluster import LocalCluster

_NAME = "tested"


class Tester:
    def __init__(
        self, specs: dict[str, Spec], conf: Mapping[str, Any] | None, raise_errors: bool
    ) -> None:
        topology = type("Test", (Topology,), dict(specs))
        self.cluster = LocalCluster(topology, conf, raise_errors=raise_errors)

    @property
    def instance(self) -> Any:
        """The component's object."""
        return self.cluster.instances(_NAME)[0]

    def emitted(self, stream: str = DEFAULT_STREAM) -> list[tuple[Any, ...]]:
        """The values of all its emits so far."""
        return self.cluster.emitted(_NAME, stream)

    def dead_letters(self) -> list[tuple[Any, ...]]:
        """The values of the tuples that it has set aside."""
        return self.cluster.dead_letters(_NAME)

    def replay_dead_letters(self) -> None:
        """Give it those tuples again."""
        self.cluster.replay_dead_letters(_NAME)

    def end_input(self) -> None:
        """End the job as `--until-done` does, so that windows close and timers fire."""
        self.cluster.end_input()

    def advance(self, seconds: float) -> None:
        """Move the clock."""
        self.cluster.advance(seconds)

    def restart(self) -> None:
        """End its task as a crash would, and start it again."""
        self.cluster.restart(_NAME)

    def close(self) -> None:
        """Call its `close` hook, and remove its state. A `with` block does this."""
        self.cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class BoltTester(Tester):
    """Runs one bolt, on one stream with those `fields` from a spout called `source`."""

    def __init__(
        self,
        bolt: type[Bolt],
        fields: Sequence[str],
        conf: Mapping[str, Any] | None = None,
        *,
        source: str = "source",
        stream: str = DEFAULT_STREAM,
        key: Sequence[str] = (),
        raise_errors: bool = True,
    ) -> None:
        """The stream is grouped by the fields in `key`. `raise_errors` is as for `LocalCluster`."""

        class Source(Spout):
            outputs = (Stream(fields, stream),)

            def next_tuple(self) -> None:
                pass

        spout = Source.spec(source)
        inputs = {spout[stream]: Grouping.fields(key) if key else Grouping.GLOBAL}
        specs = {"source": spout, _NAME: bolt.spec(inputs=inputs, par=1)}
        super().__init__(specs, conf, raise_errors)
        self._source, self._stream = source, stream
        self._sent: dict[bytes, tuple[Any, ...]] = {}  # by line of JSON

    def send(self, *rows: Sequence[Any]) -> None:
        """Give it these lists of values, together."""
        ids = [tuple(row) for row in rows]
        self.cluster.feed(self._source, *rows, tup_ids=ids, stream=self._stream)
        with suppress(TypeError, ValueError):  # then the spout has reported that row
            self._sent |= {encode_line(row)[:-1]: row for row in ids}

    def acked(self) -> list[tuple[Any, ...]]:
        """The values of the inputs that it has acked."""
        own = self.cluster.input_verdicts(_NAME)
        return self._values(own.acked) if own else self.cluster.acked(self._source)

    def failed(self) -> list[tuple[Any, ...]]:
        """The values of those that it has failed, or that have timed out. Retries add none."""
        own = self.cluster.input_verdicts(_NAME)
        return self._values(own.failed) if own else self.cluster.failed(self._source)

    def _values(self, lines: list[bytes]) -> list[tuple[Any, ...]]:
        return [self._sent.get(line) or tuple(decode(line)) for line in lines]


class _Holder(Bolt):
    auto_ack = False

    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.held: list[Tuple] = []

    def process(self, tup: Tuple) -> None:
        self.held.append(tup)


class SpoutTester(Tester):
    """Runs one spout. Its tuples stay open until the test acks or fails them."""

    def __init__(
        self,
        spout: type[Spout],
        conf: Mapping[str, Any] | None = None,
        *,
        raise_errors: bool = True,
    ) -> None:
        """`raise_errors` is as for `LocalCluster`."""
        tested = spout.spec(par=1)
        holder = _Holder.spec(inputs=[tested[each] for each in tested.streams])
        super().__init__({_NAME: tested, "holder": holder}, conf, raise_errors)

    def next_tuple(self, times: int = 1) -> None:
        """Call its `next_tuple`."""
        self.cluster.next_tuple(_NAME, times)

    def ack(self, values: Sequence[Any]) -> None:
        """Ack the oldest open tuple with these values."""
        self._finish(values, _Holder.ack)

    def fail(self, values: Sequence[Any]) -> None:
        """Fail it."""
        self._finish(values, _Holder.fail)

    def _finish(self, values: Sequence[Any], how: Any) -> None:
        (holder,) = self.cluster.instances("holder")
        tup = next((each for each in holder.held if list(each.values) == list(values)), None)
        if tup is None:
            raise KeyError(f"No open tuple has the values {list(values)}")
        holder.held.remove(tup)
        how(holder, tup)
        self.cluster.advance(0)
