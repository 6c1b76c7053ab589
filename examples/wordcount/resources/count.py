"""Emits a word's running count. Fields grouping sends each word to the same task."""

from collections import Counter

from pystorm import Bolt


class Count(Bolt):
    def initialize(self, conf, context):
        self.counts = Counter()

    def process(self, tup):
        word = tup.values.word
        self.counts[word] += 1
        self.emit([word, self.counts[word]])


if __name__ == "__main__":
    Count().run()
