"""The second bolt, a batch at a time."""

from count import Count

from squall import Tuples


class CountAll(Count):
    def process_all(self, tups: Tuples) -> None:
        self.counts.update(tups.column("word"))


if __name__ == "__main__":
    CountAll().run()
