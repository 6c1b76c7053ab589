"""The components of the overload run: `overloaded.py LIBRARY CLASS`. They sleep, and never spin."""

import asyncio
import importlib
import sys
import time
from itertools import count

library = importlib.import_module(sys.argv[1])  # pystorm or squall

SPOUT_SECONDS, BOLT_SECONDS = 0.01, 0.1
PADDING = "x" * 5000


class Fast(library.Spout):
    numbers = count(1)

    def next_tuple(self):
        time.sleep(SPOUT_SECONDS)
        self.send(next(self.numbers))

    def send(self, number):
        self.emit([number, PADDING], tup_id=number)


class Untracked(Fast):
    def send(self, number):
        self.emit([number, PADDING])


class Skewed(Fast):
    def send(self, number):
        self.emit(["hot" if number % 10 else number, PADDING], tup_id=number)


class Gentle(Fast):
    def next_tuple(self):
        time.sleep(2 * BOLT_SECONDS)
        self.send(next(self.numbers))


class Slow(library.Bolt):
    def process(self, tup):
        time.sleep(BOLT_SECONDS)


class Awaiting(library.Bolt):
    concurrency = 4

    async def process(self, tup):
        await asyncio.sleep(self.concurrency * BOLT_SECONDS)


class NeverAcks(library.Bolt):
    auto_ack = False

    def process(self, tup):
        pass


class Multiplying(Slow):
    def process(self, tup):
        super().process(tup)
        for number in range(3):
            self.emit([number, PADDING * 15])


class Noisy(Slow):
    def process(self, tup):
        super().process(tup)
        self.log(PADDING * 15)
        for file in sys.stdout, sys.stderr:
            print(f"{PADDING}\n" * 15, file=file, flush=True)


if __name__ == "__main__":
    globals()[sys.argv[2]]().run()
