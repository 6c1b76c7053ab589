"""The bolts of the reach query. The first value of every tuple is the request's id."""

import sys
from collections import Counter, defaultdict

from pystorm import Bolt

# In place of a database: accounts are numbers, and account n has the followers 100n to 100n + 149.
POSTERS = {"example.com/launch": [1, 2, 3, 7], "example.com/blog": [2], "example.com/quiet": []}


class Posters(Bolt):
    def process(self, tup):
        request, url = tup.values
        for poster in POSTERS.get(url, []):
            self.emit([request, poster])


class Followers(Bolt):
    def process(self, tup):
        request, poster = tup.values
        for follower in range(100 * poster, 100 * poster + 150):
            self.emit([request, follower])


class Unique(Bolt):
    """Fields grouping brings each follower to one task, so the tasks' counts add up."""

    def initialize(self, conf, context):
        self.seen = defaultdict(set)

    def process(self, tup):
        request = tup.values[0]
        if tup.stream == "__finish":
            self.emit([request, len(self.seen.pop(request, ()))])
        else:
            self.seen[request].add(tup.values[1])


class Total(Bolt):
    def initialize(self, conf, context):
        self.totals = Counter()

    def process(self, tup):
        request = tup.values[0]
        if tup.stream == "__finish":
            self.emit([request, self.totals.pop(request, 0)])
        else:
            self.totals[request] += tup.values[1]


if __name__ == "__main__":
    {each.__name__: each for each in (Posters, Followers, Unique, Total)}[sys.argv[1]]().run()
