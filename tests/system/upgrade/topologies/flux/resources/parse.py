import json

from pystorm import Bolt


class Parse(Bolt):
    def process(self, tup):
        self.emit(json.loads(tup.values[0]))


Parse().run()
