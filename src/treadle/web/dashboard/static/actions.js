// Filters, ticked rows, and the forms that change things: it asks, posts, and says what happened.

import { refresh } from "./live.js";

const toast = document.querySelector("#toast");
const dialog = document.querySelector("#confirm");
const boxes = () => [...document.querySelectorAll("input[name=ids]")];
const posting = new WeakSet();
let toastTimer;

function say(message, kind = "") {
  clearTimeout(toastTimer);
  toast.textContent = message;
  toast.className = kind;
  if (kind !== "working") toastTimer = setTimeout(() => toast.replaceChildren(), kind ? 12000 : 5000);
}

function confirmed(button) {
  dialog.querySelector("p").textContent = button.dataset.confirm;
  dialog.querySelector("[value=yes]").textContent = button.textContent;
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}

async function post(url, body) {
  try {
    return await (await fetch(url, { method: "POST", body })).json();
  } catch {
    return { error: "The server did not answer. Check whether the change was made before you try again." };
  }
}

document.addEventListener("submit", async ({ target: form, submitter }) => {
  if (!form.dataset.post || posting.has(form)) return;
  // Read before asking: the page goes on changing behind the question.
  const [url, preset = ""] = form.dataset.post.split("?");
  const body = new URLSearchParams([...new URLSearchParams(preset), ...new FormData(form, submitter)]);
  if (submitter.dataset.confirm && !(await confirmed(submitter))) return;
  posting.add(form);
  say("Working…", "working");
  const { error, message, then } = await post(url, body);
  posting.delete(form);
  if (error) return say(error, "bad");
  if (then) {
    sessionStorage.setItem("treadle-message", message);
    return location.assign(then);
  }
  form.reset();
  await refresh(true);
  say(message);
});

function countTicked() {
  const form = document.querySelector("#selection");
  if (!form) return;
  const ticked = boxes().filter((box) => box.checked).length;
  const all = document.querySelector("#all");
  all.checked = ticked > 0 && ticked === boxes().length;
  all.indeterminate = ticked > 0 && !all.checked;
  form.querySelector("fieldset").disabled = !ticked;
  form.querySelector("output").textContent = ticked ? `${ticked} selected` : "";
}

document.addEventListener("change", ({ target }) => {
  if (target.matches(".filters select")) target.form.requestSubmit();
  if (target.id === "all") for (const box of boxes()) box.checked = target.checked;
  countTicked();
});
document.addEventListener("refreshed", countTicked);
addEventListener("pageshow", countTicked);

if (sessionStorage.getItem("treadle-message")) say(sessionStorage.getItem("treadle-message"));
sessionStorage.removeItem("treadle-message");
