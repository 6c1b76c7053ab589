"""The pipeline's shell bolt, which knows nothing of checkpoints."""

import json

import pystorm


class Parse(pystorm.Bolt):
    def process(self, tup):
        self.emit(json.loads(tup.values[0]))


if __name__ == "__main__":
    Parse().run()
