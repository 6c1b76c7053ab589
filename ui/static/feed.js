// Fills a table with log lines or tuples as they come.
//
// Each answer has a cursor for the next request, so the table goes on where it left off after a
// pause, a failover or a restart of the UI.

import { post, repeat } from "./watching.js";

const INTERVAL_MS = 500;
const MOST_ROWS = 2000; // while following
const EARLIER_ROWS = 1000;
const MOST_IN_AN_ANSWER = 10_000;
const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const clock = new Intl.DateTimeFormat(undefined, TIME);
const exactClock = new Intl.DateTimeFormat(undefined, { ...TIME, fractionalSecondDigits: 3 });
const cursors = new WeakMap(); // by feed

const element = (name, properties) => Object.assign(document.createElement(name), properties);

function rowOf(time, format, ...cells) {
  const [row, moment] = [element("tr", { time }), new Date(time * 1000)];
  const day = moment.toDateString() === new Date().toDateString() ? "" : `${moment.toLocaleDateString()} `;
  for (const each of [day + format.format(moment), ...cells]) row.insertCell().append(each);
  row.cells[0].title = moment.toString();
  return row;
}

function logRow([time, location, source, label, text, cut, link]) {
  const row = rowOf(time, exactClock, location, source, label, text);
  if (cut) row.lastChild.append(element("a", { href: link, textContent: cut, className: "cut" }));
  row.dataset.level = label;
  return row;
}

function tupleRow([time, task, stream, fields]) {
  const list = element("dl");
  for (const [name, value] of fields) {
    const pair = list.appendChild(element("div"));
    pair.append(element("dt", { textContent: name }), element("dd", { textContent: value }));
  }
  // A tuple's time is only when Nimbus received it, so milliseconds would mislead.
  return rowOf(time, clock, task, stream, list);
}

// A note stays on the page even after a silent host is back, so it shows its time.
function showNotes(feed, { notes = [], errorMessage }) {
  const place = feed.querySelector("#notes");
  if (place.isError) place.textContent = "";
  place.isError = Boolean(errorMessage);
  const dated = (errorMessage ? [errorMessage] : notes).map((note) => `${clock.format()} ${note}`);
  if (dated.length) place.textContent = dated.join("\n");
}

const partsOf = (feed) => [".feed", "tbody", ".more"].map((each) => feed.querySelector(each));

async function follow() {
  const feed = document.querySelector("[data-source]");
  if (!feed) return;
  const [box, body, more] = partsOf(feed);
  const isTap = feed.hasAttribute("data-tuples"); // which has its newest rows first
  const isAtNewest = () => (isTap ? box.scrollTop : box.scrollHeight - box.scrollTop - box.clientHeight) < 40;
  if (body.rows.length >= MOST_ROWS && !isAtNewest()) return; // someone is reading the older rows
  const reply = await post(feed.dataset.source, { cursor: cursors.get(feed) });
  showNotes(feed, reply);
  if (reply.errorMessage) return;
  if (!body.rows.length && reply.hasEarlier) more.hidden = false;
  cursors.set(feed, reply.cursor);
  const follows = isAtNewest();
  if (isTap) body.prepend(...reply.rows.map(tupleRow).reverse());
  else body.append(...reply.rows.map(logRow));
  if (!follows || !reply.rows.length) return;
  for (let left = body.rows.length; left > MOST_ROWS; left--) {
    (isTap ? body.lastChild : body.firstChild).remove();
    more.hidden = false;
  }
  box.scrollTop = isTap ? 0 : box.scrollHeight;
}

// Lines can share a millisecond, so the oldest one that is shown is asked for again, and replaced.
async function showEarlier(feed) {
  const [box, body, more] = partsOf(feed);
  const oldest = body.firstChild.time;
  const again = [...body.rows].filter((row) => row.time === oldest);
  const most = Math.min(again.length + EARLIER_ROWS, MOST_IN_AN_ANSWER);
  const isStuck = feed.stuckAt === oldest; // one answer cannot hold that millisecond's lines
  const until = isStuck ? oldest - 0.0005 : oldest;
  const reply = await post(feed.dataset.source, { until, most });
  showNotes(feed, reply);
  if (reply.errorMessage || body.firstChild !== again[0]) return;
  const fromEnd = box.scrollHeight - box.scrollTop;
  if (isStuck) body.prepend(logRow([oldest, "", "", "WARNING", "[More lines of this millisecond are left out]"]));
  else if (reply.rows.length > again.length) again.forEach((row) => row.remove());
  else {
    feed.stuckAt = oldest;
    return reply.hasEarlier ? showEarlier(feed) : (more.hidden = true);
  }
  body.prepend(...reply.rows.map(logRow));
  more.hidden = !reply.hasEarlier;
  box.scrollTop = box.scrollHeight - fromEnd;
}

document.addEventListener("click", async ({ target }) => {
  if (target.id !== "earlier") return;
  target.disabled = true;
  await showEarlier(target.closest("[data-source]"));
  target.disabled = false;
});
repeat(follow, INTERVAL_MS);
