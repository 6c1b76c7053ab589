// Keeps the page live: fetches it again, and changes only what differs, so that focus,
// scrolling and what has been typed all stay.

import { UI_DOWN, isWatching, onChange, showTrouble } from "./watching.js";

const INTERVAL_MS = 1000;
const main = document.querySelector("main");
let timer;
let latest = 0;

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("[data-keep], dialog[open]") || old.isEqualNode(fresh)) return;
  if (old.open) fresh.open = true;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  before.slice(after.length).forEach((node) => node.remove());
  after.forEach((node, index) => (before[index] ? patch(before[index], node) : old.append(node)));
}

function show(response, page) {
  if (!page?.querySelector("main")) return showTrouble(`${UI_DOWN} This is what it last showed.`);
  if (response.status === 503 && !main.querySelector("#reason")) {
    const reason = page.querySelector("#reason").textContent;
    return showTrouble(`Nimbus is down, so this is what it last showed. ${reason}`);
  }
  // A page with a feed that was opened while Nimbus was down has yet to start it.
  if (page.querySelector("[data-source]")) return location.reload();
  showTrouble("");
  document.title = page.title;
  patch(main, page.querySelector("main"));
}

export async function refresh() {
  clearTimeout(timer);
  const [number, began] = [++latest, performance.now()];
  let response, page;
  try {
    response = await fetch(location.href);
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // `show` tells of it.
  }
  if (number !== latest) return;
  show(response, page);
  // A large cluster is asked less often, so that watching takes at most a third of its time.
  const took = performance.now() - began;
  schedule(Math.min(Math.max(INTERVAL_MS - took, 2 * took), 10 * INTERVAL_MS));
}

function schedule(delay) {
  clearTimeout(timer);
  if (!isWatching() || !main.hasAttribute("data-refresh")) return;
  // Text that someone is selecting must stay put.
  timer = setTimeout(() => (getSelection().isCollapsed ? refresh() : schedule(INTERVAL_MS)), delay);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.href);
  refresh();
});
onChange(() => schedule(0));
schedule(INTERVAL_MS);
