// Sends the forms that have `data-post`, and confirms with the reply's `message` or `data-done`, and
// a link to `data-link`. In those attributes, `{name}` stands for a field, or for a `data-name` of a
// chosen option.

import { refresh } from "./refresh.js";
import { post } from "./watching.js";

const NOTICE_MS = 15_000;
const notice = document.getElementById("notice");
const sending = new WeakSet();
const typedTasks = new Map(); // the task counts that the user has typed since the dialog opened
let noticeTimer;

// Only what the user has changed is sent. The rest may have changed elsewhere since the dialog opened.
const changed = (form, name) =>
  [...form.querySelectorAll(`[name=${name}]`)].filter((input) => input.value !== input.defaultValue);
const changedCounts = (form, name) =>
  Object.fromEntries(
    changed(form, name).map((input) => [input.closest("tr").dataset.component, input.valueAsNumber]),
  );

const bodies = {
  rebalance: (fields, form) => ({
    rebalanceOptions: {
      numWorkers: changed(form, "workers")[0]?.valueAsNumber,
      executors: changedCounts(form, "executors"),
      tasks: changedCounts(form, "tasks"),
    },
  }),
  level: ({ logger, level, timeout }) => ({
    namedLoggerLevels: { [logger]: { target_level: level || null, timeout: Number(timeout) } },
  }),
  call: (fields) => fields,
};

function tell(text, { link, isError = false } = {}) {
  notice.replaceChildren(text);
  if (link) notice.append(" ", Object.assign(document.createElement("a"), { href: link, textContent: "Show" }));
  notice.classList.toggle("failed", isError);
  notice.hidden = !text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), NOTICE_MS);
}

function filled(template, form, encode = String) {
  const extras = [...form.querySelectorAll("option:checked")].map((option) => option.dataset);
  const values = Object.assign({}, ...extras, Object.fromEntries(new FormData(form)));
  return template?.replace(/{(\w+)}/g, (whole, name) => (name in values ? encode(values[name]) : whole));
}

function showReply(output, reply) {
  output.textContent = reply.errorMessage ?? reply.result ?? "";
  output.className = reply.errorMessage ? "error" : reply.took ? "result" : "";
  output.dataset.took = reply.took ?? "";
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  if (sending.has(form)) return;
  const output = form.querySelector("output");
  const url = filled(form.dataset.post, form, encodeURIComponent);
  const body = bodies[form.dataset.body]?.(Object.fromEntries(new FormData(form)), form);
  const [done, link] = [filled(form.dataset.done, form), filled(form.dataset.link, form, encodeURIComponent)];
  tell("");
  if (output) showReply(output, { result: form.dataset.body === "call" ? "Calling…" : "" });
  sending.add(form);
  const reply = await post(url, body);
  sending.delete(form);
  if (output) showReply(output, reply);
  if (!reply.errorMessage) {
    form.closest("dialog")?.close();
    tell(reply.message ?? done ?? "", { link });
  } else if (!output?.checkVisibility()) {
    tell(reply.errorMessage, { isError: true });
  }
  refresh();
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-closes]")) target.closest("dialog").close();
  if (target.matches("[data-opens]")) {
    const dialog = document.getElementById(target.dataset.opens);
    dialog.querySelector("form").reset();
    typedTasks.clear();
    showReply(dialog.querySelector("output"), {});
    tell("");
    dialog.showModal();
  }
});

document.addEventListener("input", ({ target }) => {
  if (target.name === "logger") {
    for (const name of ["level", "timeout"]) target.form[name].value = target.selectedOptions[0].dataset[name];
  } else if (target.name === "tasks") {
    typedTasks.set(target, target.valueAsNumber);
  } else if (target.name === "executors") {
    // Nimbus gives a component no more executors than it has tasks, so raise the tasks to match.
    const tasks = target.closest("tr").querySelector("[name=tasks]");
    tasks.value = Math.max(target.valueAsNumber || 0, typedTasks.get(tasks) || tasks.defaultValue);
  }
});
