"""Emits each line of the file that `wordcount.file` names, again if it fails."""

from pathlib import Path

from pystorm import ReliableSpout


class Lines(ReliableSpout):
    def initialize(self, conf, context):
        path = Path(conf.get("wordcount.file") or __file__)
        self.lines = enumerate(path.open(encoding="utf-8-sig", errors="replace"), start=1)

    def next_tuple(self):
        for number, line in self.lines:
            self.emit([line], tup_id=number)
            return


if __name__ == "__main__":
    Lines().run()
