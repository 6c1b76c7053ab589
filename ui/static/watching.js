// Decides when the page may ask for news, and says so whenever what it shows is not current.

export const UI_DOWN = "The UI's server does not answer.";
const GIVE_UP_MS = 40_000; // longer than a DRPC call may take
const button = document.getElementById("pause");
const banner = document.getElementById("trouble");
const listeners = [];
let paused = false;
let trouble = "";
let updatedAt = new Date();

function hold() {
  if (paused) return "Paused.";
  if (document.querySelector("main[data-still]")) return "Reload to update.";
  // A change to the page would undo a selection before it could be copied.
  return getSelection().isCollapsed ? "" : "Updates wait while text is selected.";
}
const isWatching = () => !hold() && !document.hidden;

function showBanner() {
  const reason = trouble || hold();
  const text = reason && `${reason} This is the page as it was at ${updatedAt.toLocaleTimeString()}.`;
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !text;
  document.body.dataset.stale = trouble ? "trouble" : reason ? "held" : "";
}

/** Say why the page could not be updated. An empty reason says that it has just been. */
export function setTrouble(reason) {
  trouble = reason;
  if (!reason) updatedAt = new Date();
  showBanner();
}

// A relative URL would inherit a password in the page's address, which `fetch` refuses.
export const request = (path, options) =>
  fetch(new URL(path, location.origin), { signal: AbortSignal.timeout(GIVE_UP_MS), ...options });

/** POST JSON, and return the JSON of the reply. Any failure gives an `errorMessage`. */
export async function post(path, body) {
  try {
    return await (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
  } catch {
    return { errorMessage: UI_DOWN };
  }
}

/** Call `step` at intervals while the page is watched, one call at a time. */
export async function repeat(step, intervalMs) {
  for (let took = 0; ; ) {
    // Ask less often if the server is slow, so that this page takes at most a third of its time.
    const delay = Math.min(Math.max(intervalMs - took, 2 * took), 10 * intervalMs);
    await new Promise((resolve) => setTimeout(resolve, delay));
    while (!isWatching()) await new Promise((resolve) => listeners.push(resolve));
    const began = performance.now();
    await step().catch(reportError);
    took = performance.now() - began;
  }
}

function changed() {
  showBanner();
  listeners.splice(0).forEach((listener) => listener());
}

showBanner();
document.addEventListener("visibilitychange", changed);
document.addEventListener("selectionchange", changed);
button.addEventListener("click", () => {
  paused = !paused;
  button.textContent = paused ? "Resume" : "Pause";
  button.classList.toggle("primary", paused);
  changed();
});
