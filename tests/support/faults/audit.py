"""Compares what the source offered, what its spouts were told, and what the sink has."""

from collections import Counter

HALVES = "0", "1"


class Audit:
    """An attempt is one emit of a number. It is processed when the sink has both its halves."""

    def __init__(self):
        self.acked_below = 0  # every number
        self._acked = set()
        self._events = {"emit": Counter(), "ack": Counter(), "fail": Counter(), "got": Counter()}
        self._offsets = {}

    def read(self, folder):
        for path in [*folder.glob("numbers-*"), *folder.glob("sink-*")]:
            with path.open("rb") as file:
                start = file.seek(self._offsets.get(path, 0))
                text = file.read().decode()
            whole = text[: text.rfind(".") + 1]
            self._offsets[path] = start + len(whole)
            for line in whole.split("\n"):
                if line.endswith("."):
                    self.add(*line.split()[:-1])

    def add(self, event, *words):
        self._events[event][words] += 1
        if event == "ack":
            self._acked.add(int(words[0]))
            while self.acked_below in self._acked:
                self.acked_below += 1

    def findings(self, offered):
        """What must never happen, each with the cases in which it did."""
        emits, acks, fails, got = self._events.values()
        told, copies = acks + fails, self._copies()
        return {
            "lost": [
                number
                for number in range(offered)
                if number not in self._acked
                or not all(copies[str(number), half] for half in HALVES)
            ],
            "invented": [each for each in got if each[:2] not in emits or each[2] not in HALVES],
            "acked unprocessed": [
                each for each in acks if not all(got[(*each, half)] for half in HALVES)
            ],
            "delivered twice": [each for each, count in got.items() if count > 1],
            "stray verdicts": [each for each in told if told[each] > emits[each]],
        }

    @property
    def fails(self):
        return self._events["fail"].total()

    @property
    def duplicates(self):
        """Numbers of which the sink has some half more than once, because they were replayed."""
        return len({number for (number, _), count in self._copies().items() if count > 1})

    def _copies(self):
        return Counter((number, half) for number, _, half in self._events["got"].elements())
