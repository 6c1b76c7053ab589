// A bolt on Storm's own storm.js, which passes each tuple on.
const storm = require("./storm");

class Relay extends storm.BasicBolt {
  process(tup, done) {
    this.emit({ tuple: tup.values, anchorTupleId: tup.id }, () => done());
  }
}

new Relay().run();
