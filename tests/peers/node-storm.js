// The same spout and bolt as in components.py, on node-storm. The spout syncs only for `next`.
const storm = require("node-storm");

let values, due, hasFailed;

const spout = storm.spout(function (sync) {
  const id = due.shift();
  if (id !== undefined) this.emit([values[id]], { id });
  sync();
});
spout.on("prepare", (context) => {
  values = context.config("test.values");
  due = [...values.keys()];
});
spout.on("ack", ({ id }) => spout.collector.emit([["ack", id]], { stream: "heard" }));
spout.on("fail", ({ id }) => {
  spout.collector.emit([["fail", id]], { stream: "heard" });
  due.push(id);
});

const bolt = storm.asyncbolt(function (data, done) {
  if (data.tuple[0] === "fail" && !hasFailed) {
    hasFailed = true;
    return done("as asked");
  }
  this.emit(data.tuple).then((tasks) => {
    this.log(`Went to ${JSON.stringify(tasks)}`);
    done();
  });
});

const relay = storm.basicbolt(function (data) {
  this.emit(data.tuple);
});

// In a worker this runs the task that the handshake names, and submits nothing.
const builder = storm.topologybuilder();
builder.setSpout("spout", spout);
builder.setBolt("bolt", bolt);
builder.setBolt("relay", relay);
require("node-storm/lib/worker")(builder.createTopology()).run();
