// Emits a few sentences over and over, and again any that fails.
const { spout, emit } = require("./multilang");

const SENTENCES = [
  "the wind rose before the rain",
  "a squall crossed the bay",
  "the boats ran for the harbour",
];
const send = (id) => emit([SENTENCES[id % SENTENCES.length]], { id });

let sent = 0;
spout({ next: () => send(sent++), fail: send });
