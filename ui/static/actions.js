// Sends the forms that have `data-post`. Each `{name}` in that URL is replaced by that field.

import { refresh } from "./refresh.js";
import { UI_DOWN } from "./watching.js";

const changedCounts = (form, name) =>
  Object.fromEntries(
    [...form.querySelectorAll(`[name=${name}]`)]
      .filter((input) => input.value !== input.defaultValue)
      .map((input) => [input.closest("tr").dataset.component, input.valueAsNumber]),
  );

const bodies = {
  rebalance: (fields, form) => ({
    rebalanceOptions: {
      numWorkers: Number(fields.workers),
      executors: changedCounts(form, "executors"),
      tasks: changedCounts(form, "tasks"),
    },
  }),
  level: ({ logger, level, timeout }) => ({
    namedLoggerLevels: { [logger]: { target_level: level || null, timeout: Number(timeout) } },
  }),
  call: (fields) => fields,
};

async function post(form) {
  const fields = Object.fromEntries(new FormData(form));
  const url = form.dataset.post.replace(/{(\w+)}/g, (_, name) => encodeURIComponent(fields[name]));
  const body = JSON.stringify(bodies[form.dataset.body]?.(fields, form));
  try {
    return await (await fetch(url, { method: "POST", body })).json();
  } catch {
    return { errorMessage: UI_DOWN };
  }
}

const sending = new WeakSet();
const typedTasks = new Map(); // the task counts that the user has typed since the dialog opened

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  if (sending.has(form)) return;
  const output = form.querySelector("output");
  output.className = "";
  output.textContent = form.dataset.body === "call" ? "Calling…" : "";
  sending.add(form);
  const reply = await post(form);
  sending.delete(form);
  output.textContent = reply.errorMessage ?? reply.result ?? "";
  output.className = reply.errorMessage ? "error" : reply.took ? "result" : "";
  output.dataset.took = reply.took ?? "";
  if (!reply.errorMessage) form.closest("dialog")?.close();
  refresh();
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-closes]")) target.closest("dialog").close();
  if (target.matches("[data-opens]")) {
    const dialog = document.getElementById(target.dataset.opens);
    dialog.querySelector("form").reset();
    typedTasks.clear();
    dialog.querySelector("output").textContent = "";
    dialog.showModal();
  }
});

// Nimbus gives a component no more executors than it has tasks, so raise the tasks to match.
document.addEventListener("input", ({ target }) => {
  if (target.name === "tasks") typedTasks.set(target, target.valueAsNumber);
  if (target.name !== "executors") return;
  const tasks = target.closest("tr").querySelector("[name=tasks]");
  tasks.value = Math.max(target.valueAsNumber || 0, typedTasks.get(tasks) || tasks.defaultValue);
});
