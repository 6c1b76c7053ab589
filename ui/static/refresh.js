// Keeps the page live by fetching it again. After each change the document gets a "refreshed" event.

import { patch } from "./patch.js";
import { UI_DOWN, repeat, request, setTrouble } from "./watching.js";

const INTERVAL_MS = 1000;
const SLOW_MS = 4000;
const main = document.querySelector("main");
const narrow = matchMedia("(max-width: 640px)"); // the server then draws the graph downwards
let latest = 0;

function show(response, page) {
  if (!response) return setTrouble(UI_DOWN);
  const next = page.querySelector("main");
  if (!next) return setTrouble(`The UI's server answers with the status ${response.status}.`);
  if (response.status === 503 && !main.querySelector("#reason")) {
    return setTrouble(`Nimbus is down. ${page.querySelector("#reason").textContent.replace(/\.?$/, ".")}`);
  }
  document.title = page.title;
  patch(main, next);
  setTrouble("");
  document.dispatchEvent(new Event("refreshed"));
}

async function load() {
  try {
    const headers = narrow.matches ? { "x-narrow": "1" } : {};
    const response = await request(location.pathname + location.search, { headers });
    return [response, new DOMParser().parseFromString(await response.text(), "text/html")];
  } catch {
    return [];
  }
}

export async function refresh() {
  const number = ++latest;
  const warn = () => number === latest && setTrouble("The UI's server or Nimbus is slow to answer.");
  const slow = setTimeout(warn, SLOW_MS);
  const loaded = await load();
  clearTimeout(slow);
  if (number === latest) show(...loaded);
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", link.href);
  refresh();
});
if (narrow.matches && document.getElementById("graph")) refresh();
repeat(refresh, INTERVAL_MS);
