// Keeps the page live: fetches it again, and changes only what differs, so that focus,
// scrolling and what has been typed all stay.

import { UI_DOWN, isWatching, onChange, showBanner } from "./watching.js";

const INTERVAL_MS = 1000;
const main = document.querySelector("main");
let timer;
let latest = 0;

function patch(old, next) {
  if (old.nodeName !== next.nodeName || old.id !== next.id) return old.replaceWith(next);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  if (old.matches("[data-keep], dialog[open]") || old.isEqualNode(next)) return;
  if (old.open) next.open = true;
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const [before, after] = [[...old.childNodes], [...next.childNodes]];
  before.slice(after.length).forEach((node) => node.remove());
  after.forEach((node, index) => (before[index] ? patch(before[index], node) : old.append(node)));
}

function show(response, page) {
  if (!page?.querySelector("main")) return showBanner(`${UI_DOWN} This is what it last showed.`);
  if (response.status === 503 && !main.querySelector("#reason")) {
    const reason = page.querySelector("#reason").textContent;
    return showBanner(`Nimbus is down, so this is what it last showed. ${reason}`);
  }
  // A logs or tap page that was opened while Nimbus was down needs a reload to start its feed.
  if (page.querySelector("[data-source]")) return location.reload();
  showBanner("");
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
    // `show` reports the failure.
  }
  if (number !== latest) return;
  show(response, page);
  // Refresh less often if the server is slow, so that this page takes at most a third of its time.
  const took = performance.now() - began;
  schedule(Math.min(Math.max(INTERVAL_MS - took, 2 * took), 10 * INTERVAL_MS));
}

function schedule(delay) {
  clearTimeout(timer);
  if (!isWatching() || !main.hasAttribute("data-refresh")) return;
  // Do not change the page while the user has text selected.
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
