// The same spout and bolt as in components.py, on Storm's own storm.js.
const storm = require("./storm");

// It keeps the library's own `activate` and `deactivate`, which never sync.
class Spout extends storm.Spout {
  initialize(conf, context, done) {
    this.values = conf["test.values"];
    this.due = [...this.values.keys()];
    done();
  }

  nextTuple(done) {
    const id = this.due.shift();
    if (id === undefined) return done();
    this.emit({ tuple: [this.values[id]], id }, done);
  }

  ack(id, done) {
    this.emit({ tuple: [["ack", id]], stream: "heard" }, done);
  }

  fail(id, done) {
    this.due.push(id);
    this.emit({ tuple: [["fail", id]], stream: "heard" }, done);
  }
}

// It overrides `nextTuple` alone.
class Bare extends storm.Spout {
  emitted = 0;

  nextTuple(done) {
    if (this.emitted === 1000) return done();
    const id = this.emitted++;
    this.emit({ tuple: [id], id }, done);
  }
}

class Bolt extends storm.BasicBolt {
  process(tup, done) {
    if (tup.values[0] === "fail" && !this.hasFailed) {
      this.hasFailed = true;
      return done(new Error("as asked"));
    }
    this.emit({ tuple: tup.values, anchorTupleId: tup.id }, (tasks) => {
      this.log(`Went to ${JSON.stringify(tasks)}`);
      done();
    });
  }
}

new { spout: Spout, bare: Bare, bolt: Bolt }[process.argv[2]]().run();
