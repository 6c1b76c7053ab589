"""A bolt that passes each tuple on."""

from pystorm import Bolt, Tuple


class Relay(Bolt):
    def process(self, tup: Tuple) -> None:
        self.emit(tup.values)


if __name__ == "__main__":
    Relay().run()
