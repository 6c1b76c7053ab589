// As much of the multilang protocol as these components need.
const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");

const send = (message) => process.stdout.write(`${JSON.stringify(message)}\nend\n`);
const emit = (tuple, extra) => send({ command: "emit", tuple, need_task_ids: false, ...extra });

function serve(handle) {
  readline.createInterface({ input: process.stdin }).on("line", (line) => {
    if (line === "end") return;
    const message = JSON.parse(line);
    if (!message.pidDir) return handle(message);
    fs.writeFileSync(path.join(message.pidDir, String(process.pid)), "");
    send({ pid: process.pid });
  });
}

// `commands` may have next(), ack(id) and fail(id).
function spout(commands) {
  serve(({ command, id }) => {
    commands[command]?.(id);
    send({ command: "sync" });
  });
}

// `onTuple(values, emit)` gets an emit that anchors to the tuple, which is acked afterwards.
function bolt(onTuple, onTick) {
  serve(({ id, stream, tuple }) => {
    if (stream === "__heartbeat") return send({ command: "sync" });
    if (stream === "__tick") onTick?.();
    else onTuple(tuple, (values) => emit(values, { anchors: [id] }));
    send({ command: "ack", id });
  });
}

module.exports = { spout, bolt, emit, log: (msg) => send({ command: "log", msg }) };
