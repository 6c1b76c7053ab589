"""Emits each word of a line."""

import re

from pystorm import Bolt


class Split(Bolt):
    def process(self, tup):
        for word in re.findall(r"[^\W\d_]+(?:'[^\W\d_]+)*", tup.values.line.lower()):
            self.emit([word])


if __name__ == "__main__":
    Split().run()
