// The forms that change things. Each press asks if it has to, posts once, and says what happened.

import { resetFilters, untickAll } from "./controls.js";
import { refresh } from "./live.js";
import { confirmed, questionFor } from "./questions.js";

// A button stays off for at least this long, so that a hasty second press cannot hit the Resume that replaced Pause.
const LOCKED_FOR = 700;
const ACTION_BUTTONS = "[data-post] button, #confirm button";
const toast = document.querySelector("#toast");
const locked = new Set();
let toastTimer;
let clickedAnAction = false;

function say(message, kind = "") {
  clearTimeout(toastTimer);
  toast.textContent = message;
  toast.className = kind;
  if (kind !== "working") toastTimer = setTimeout(() => toast.replaceChildren(), kind ? 12000 : 5000);
}

function setLocked(form, isLocked) {
  if (isLocked) locked.add(form);
  else locked.delete(form);
  // Unlike `disabled`, this leaves the keyboard's focus where it is.
  for (const button of form.querySelectorAll("button")) button.ariaDisabled = isLocked ? "true" : null;
}

async function post(url, body) {
  try {
    const response = await fetch(url, { method: "POST", body });
    if (response.status === 401) return { isLoggedOut: true };
    return await response.json();
  } catch {
    return { error: "The server did not answer. Check whether the change was made before you try again." };
  }
}

function loginForm() {
  const { login } = document.documentElement.dataset;
  const next = location.pathname.slice(login.lastIndexOf("/")) + location.search;
  return `${login}?${new URLSearchParams({ next, after_action: true })}`;
}

// Someone who came from a list goes back to the same search, filters and page of it.
function asItWasLeft(list) {
  const cameFrom = new URL(document.referrer || list, location.href);
  return cameFrom.origin === location.origin && cameFrom.pathname === list ? list + cameFrom.search : list;
}

async function act(form, url, body) {
  say("Working…", "working");
  const { error, message, changed, then, isLoggedOut } = await post(url, body);
  if (isLoggedOut) return location.assign(loginForm());
  const outcome = error ? [error, "bad"] : [message, changed ? "" : "unchanged"];
  if (then) {
    sessionStorage.setItem("treadle-outcome", JSON.stringify(outcome));
    return location.assign(asItWasLeft(then));
  }
  if (!error) form.reset();
  if (!error && form.id === "selection") untickAll();
  await refresh(!error);
  say(...outcome);
}

document.addEventListener("submit", async ({ target: form, submitter }) => {
  if (!form.dataset.post || locked.has(form)) return;
  resetFilters();
  // The request is built before the question is asked, because the page goes on changing behind the question.
  const [url, preset = ""] = form.dataset.post.split("?");
  const body = new URLSearchParams([...new URLSearchParams(preset), ...new FormData(form, submitter)]);
  if (form.id === "selection") {
    for (const box of document.querySelectorAll("[name=ids]:checked")) body.append("states", box.dataset.state);
  }
  const question = questionFor(form, submitter);
  if (question && !(await confirmed(question))) return;
  setLocked(form, true);
  await Promise.allSettled([act(form, url, body), new Promise((resolve) => setTimeout(resolve, LOCKED_FOR))]);
  setLocked(form, false);
});

// The second click of a double click would land on whatever the first one brought under the pointer.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2) clickedAnAction = event.target.closest(ACTION_BUTTONS) !== null;
    else if (clickedAnAction) event.preventDefault();
  },
  { capture: true },
);
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && event.target.closest("[data-post], #confirm")) event.preventDefault();
});

const lastOutcome = sessionStorage.getItem("treadle-outcome");
sessionStorage.removeItem("treadle-outcome");
if (lastOutcome) say(...JSON.parse(lastOutcome));
