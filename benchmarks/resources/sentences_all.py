"""The spout, emitting a hundred sentences at a time. Each hundred shares one tuple tree."""

from corpus import sentence
from sentences import Sentences


class SentencesAll(Sentences):
    def send(self) -> int:
        numbers = range(self.emitted, self.emitted + 100)
        self.emit_all([[sentence(each)] for each in numbers], list(map(str, numbers)))
        return len(numbers)


if __name__ == "__main__":
    SentencesAll().run()
