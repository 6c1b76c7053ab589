"""The DRPC function: answers with its argument and a "!". pystorm anchors and acks."""

from pystorm import Bolt, Tuple


class Exclaim(Bolt):
    def process(self, tup: Tuple) -> None:
        args, return_info = tup.values
        self.emit([args + "!", return_info])


if __name__ == "__main__":
    Exclaim().run()
