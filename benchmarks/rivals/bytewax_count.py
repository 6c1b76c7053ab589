"""The word count on Bytewax, as a running count with no acking. It runs in the report folder."""

import time
from collections import Counter
from typing import Any

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from corpus import sentence
from report_folder import ReportFolder

BATCH = 1000
REPORT_SECONDS = 0.25
report_folder, counts = ReportFolder("."), Counter[str]()


class Sentences(DynamicSource, StatelessSourcePartition):
    emitted, paused, next_report = 0, False, 0.0

    def build(self, *_: object) -> "Sentences":
        return self

    def next_batch(self) -> list[str]:
        if time.monotonic() >= self.next_report:
            self.next_report, self.paused = (
                time.monotonic() + REPORT_SECONDS,
                report_folder.is_paused(),
            )
            done = counts.total() // 10
            report_folder.publish("count", counts=counts)
            report_folder.publish("sentences", emitted=self.emitted, acked=done, paused=self.paused)
        first, self.emitted = self.emitted, self.emitted + (0 if self.paused else BATCH)
        return list(map(sentence, range(first, self.emitted)))


class Latest(DynamicSink, StatelessSinkPartition):
    def build(self, *_: object) -> "Latest":
        return self

    def write_batch(self, items: list[Any]) -> None:
        dict.update(counts, items)


def count(before: int | None, _: object) -> tuple[int, int]:
    after = (before or 0) + 1
    return after, after


flow = Dataflow("wordcount")
sentences = op.input("sentences", flow, Sentences())
words = op.flat_map("split", sentences, lambda text: [(word, 1) for word in text.split()])
op.output("latest", op.stateful_map("count", words, count), Latest())
