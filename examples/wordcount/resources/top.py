"""Logs the most common words on each tick, if they have changed."""

from collections import Counter

from pystorm import Bolt


class Top(Bolt):
    auto_ack = False

    def initialize(self, conf, context):
        self.counts = Counter()
        self.unreported = None

    def process(self, tup):
        self.counts[tup.values.word] = tup.values.count
        # Holding one tuple back makes a kill wait for the tick that reports the final counts.
        if self.unreported:
            self.ack(self.unreported)
        self.unreported = tup

    def process_tick(self, tup):
        if self.unreported:
            rows = [f"{count:8,} {word}" for word, count in self.counts.most_common(10)]
            self.log("\n".join([f"Top words of {self.counts.total():,}:", *rows]))
            self.ack(self.unreported)
            self.unreported = None


if __name__ == "__main__":
    Top().run()
