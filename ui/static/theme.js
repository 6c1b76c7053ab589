// Not a module, so that it runs before the first paint.
{
  const root = document.documentElement;
  root.dataset.theme = localStorage.getItem("theme") ?? "";
  document.addEventListener("click", ({ target }) => {
    if (target.id !== "theme") return;
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (root.dataset.theme || preferred) === "dark" ? "light" : "dark";
    root.dataset.theme = next === preferred ? "" : next;
    localStorage.setItem("theme", root.dataset.theme);
  });
}
