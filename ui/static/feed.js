// Fills a table with log lines or tuples as they come. Each row starts with its time.

import { UI_DOWN, isWatching, onChange, showBanner } from "./watching.js";

const MOST_ROWS = 2000;
const feed = document.querySelector("[data-source]");
const newestFirst = feed?.hasAttribute("data-newest-first");
const clock = new Intl.DateTimeFormat(undefined, {
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  // A tuple's time is only when Nimbus received it, so milliseconds would mislead.
  fractionalSecondDigits: newestFirst ? undefined : 3,
  hourCycle: "h23",
});

function rowOf([time, ...cells]) {
  const [row, moment] = [document.createElement("tr"), new Date(time * 1000)];
  for (const text of [clock.format(moment), ...cells]) row.insertCell().textContent = text;
  row.cells[0].title = moment.toString();
  row.dataset.level = cells.length > 3 ? cells[2] : "";
  return row;
}

function add(rows) {
  const body = feed.querySelector("tbody");
  const added = rows.slice(-MOST_ROWS).map(rowOf);
  const atEnd = feed.scrollHeight - feed.scrollTop - feed.clientHeight < 40;
  if (newestFirst) body.prepend(...added.reverse());
  else body.append(...added);
  while (body.rows.length > MOST_ROWS) body.deleteRow(newestFirst ? -1 : 0);
  if (atEnd && !newestFirst) feed.scrollTop = feed.scrollHeight;
}

let source;

function follow() {
  source?.close();
  if (!isWatching()) return;
  source = new EventSource(feed.dataset.source);
  // Each connection starts with the newest lines. Clear the table, or it would show some twice.
  source.onopen = () => feed.querySelector("tbody").replaceChildren();
  source.onerror = () => showBanner(UI_DOWN);
  source.onmessage = ({ data }) => {
    const { rows = [], notes = [], error = "" } = JSON.parse(data);
    showBanner(error);
    if (rows.length) add(rows);
    // A note stays on the page even after a silent host is back, so it shows its time.
    const dated = notes.map((note) => `${clock.format(new Date())} ${note}`);
    if (notes.length) document.getElementById("notes").textContent = dated.join("\n");
  };
}

if (feed) {
  onChange(follow);
  follow();
}
