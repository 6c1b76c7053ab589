"""The second bolt, a batch at a time."""

from count import Count

from squall import Bolt, Tuples


class CountAll(Bolt):
    initialize, process_tick = Count.initialize, Count.process_tick

    def process_all(self, tups: Tuples) -> None:
        self.counts.update(tups.column("word"))


if __name__ == "__main__":
    CountAll().run()
