"""Which streams are being tapped, and the latest tuples from each."""

from collections import deque
from collections.abc import Iterable

from squall.cluster.protocol.messages import Sample, Taps

_LEASE_SECS = 5.0  # clients renew it every second
_KEPT = 200


class TapLeases:
    """The taps of one topology. A tap ends when no client has renewed its lease."""

    def __init__(self) -> None:
        self._leases: dict[tuple[str, str], float] = {}  # by component and stream
        self._samples: dict[tuple[str, str], deque[tuple[float, Sample]]] = {}

    def watch(
        self, component: str, streams: Iterable[str], after: float, now: float
    ) -> list[Sample]:
        """Start or renew the taps, and return the samples that arrived later than `after`."""
        found: list[tuple[float, Sample]] = []
        for stream in streams:
            self._leases[component, stream] = now + _LEASE_SECS
            found += self._samples.setdefault((component, stream), deque(maxlen=_KEPT))
        return [sample for at, sample in sorted(found, key=lambda each: each[0]) if at > after]

    def record(self, samples: Iterable[Sample], now: float) -> None:
        for sample in samples:
            if (key := (sample.component, sample.stream)) in self._samples:
                self._samples[key].append((now, sample))

    def taps(self, now: float) -> Taps:
        for key in [key for key, until in self._leases.items() if until <= now]:
            del self._leases[key], self._samples[key]
        return frozenset(self._leases)
