// An asynchronous bolt: it reads all that it is sent, answers heartbeats at once, and acks
// ten tuples a second.
const readline = require("node:readline");

const send = (message) => process.stdout.write(`${JSON.stringify(message)}\nend\n`);
const waiting = [];

setInterval(() => waiting.length && send({ command: "ack", id: waiting.shift().id }), 100);

readline
  .createInterface({ input: process.stdin })
  .on("close", process.exit)
  .on("line", (line) => {
    if (line === "end") return;
    const message = JSON.parse(line);
    if (message.pidDir) send({ pid: process.pid });
    else if (message.stream === "__heartbeat") send({ command: "sync" });
    else waiting.push(message);
  });
