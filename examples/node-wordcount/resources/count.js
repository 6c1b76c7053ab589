// Counts words, and logs the counts on each tick.
const { bolt, log } = require("./multilang");

const counts = new Map();
bolt(
  ([word]) => counts.set(word, (counts.get(word) ?? 0) + 1),
  () => log([...counts].map(([word, count]) => `${word}=${count}`).join(" ")),
);
