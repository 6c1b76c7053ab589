// Scales the topology's graph. The width is set on the root element, which a refresh leaves alone.

const LEGIBLE = 0.7; // until the user chooses, a graph shrinks to fit, but no further than this
const STEP = 1.3;
const root = document.documentElement;
let chosen; // a scale, or "fit"
let scale;

function apply() {
  const graph = document.getElementById("graph");
  if (!graph) return;
  const [{ width, height }, box] = [graph.viewBox.baseVal, graph.parentElement];
  const across = Math.min(1, box.offsetWidth / width);
  const whole = Math.min(across, parseFloat(getComputedStyle(box).maxHeight) / height);
  scale = chosen === "fit" ? whole : (chosen ?? Math.max(across, LEGIBLE));
  root.style.setProperty("--graph-width", `${Math.floor(width * scale)}px`);
  root.toggleAttribute("data-graph-overflows", scale > whole);
}

document.addEventListener("click", ({ target }) => {
  const { zoom } = target.dataset;
  if (!zoom) return;
  const box = document.getElementById("graph").parentElement;
  const x = (box.scrollLeft + box.clientWidth / 2) / box.scrollWidth;
  const y = (box.scrollTop + box.clientHeight / 2) / box.scrollHeight;
  chosen = zoom === "fit" ? zoom : Math.min(2, Math.max(0.05, zoom === "in" ? scale * STEP : scale / STEP));
  apply();
  box.scrollTo(x * box.scrollWidth - box.clientWidth / 2, y * box.scrollHeight - box.clientHeight / 2);
});
document.addEventListener("refreshed", apply);
addEventListener("resize", apply);
apply();
