"""Counts words, on Squall's Python API."""

import itertools
import time
from collections import Counter
from typing import Any

from squall import Bolt, Grouping, ReliableSpout, Topology, Tuple

SENTENCES = ["the wind rises", "the rain follows the wind", "the squall passes"]


class Sentences(ReliableSpout):
    outputs = ["sentence"]

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.numbers = itertools.count()
        self.pause = conf["sentences.pause.secs"]

    def next_tuple(self) -> None:
        number = next(self.numbers)
        self.emit([SENTENCES[number % len(SENTENCES)]], tup_id=number)
        time.sleep(self.pause)


class Split(Bolt):
    outputs = ["word"]

    def process(self, tup: Tuple) -> None:
        for word in tup.values.sentence.split():
            self.emit([word])


class Count(Bolt):
    config = {"topology.tick.tuple.freq.secs": 2}

    def initialize(self, conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.counts: Counter[str] = Counter()

    def process(self, tup: Tuple) -> None:
        self.counts[tup.values.word] += 1

    def process_tick(self, tup: Tuple) -> None:
        print(self.counts.most_common(3))


class WordCount(Topology):
    config = {"sentences.pause.secs": 0.1}

    sentences = Sentences.spec()
    split = Split.spec(inputs=[sentences])
    count = Count.spec(inputs={split: Grouping.fields("word")}, par=2)
