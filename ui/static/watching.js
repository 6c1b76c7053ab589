// Whether anyone is looking. While no one is, the page asks nothing of the cluster.

export const UI_DOWN = "The UI's server does not answer.";
const button = document.getElementById("pause");
const banner = document.getElementById("trouble");
const listeners = [];
let paused = false;

export const isWatching = () => !paused && !document.hidden;
export const onChange = (listener) => listeners.push(listener);

export function showTrouble(text) {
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
