// Tracks whether the page is visible and not paused. Otherwise it sends no requests.

export const UI_DOWN = "The UI's server does not answer.";
const button = document.getElementById("pause");
const banner = document.getElementById("trouble");
const listeners = [];
let paused = false;

export const isWatching = () => !paused && !document.hidden;
export const onChange = (listener) => listeners.push(listener);

export function showBanner(text) {
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !text;
}

const changed = () => listeners.forEach((listener) => listener());
document.addEventListener("visibilitychange", changed);
button.addEventListener("click", () => {
  paused = !paused;
  button.textContent = paused ? "Resume" : "Pause";
  button.classList.toggle("primary", paused);
  changed();
});
