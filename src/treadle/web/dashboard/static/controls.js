// Keeps the filters and the ticks true to the page.
//
// After Back, Forward or a reload, a browser would put back what the user last chose, and would put back ticks by
// position. Every control therefore has autocomplete="off", and ticks are remembered here by their jobs' ids.

const boxes = () => [...document.querySelectorAll("input[name=ids]")];
export const tickedBoxes = () => boxes().filter((box) => box.checked);

const hasUnappliedChoice = () =>
  [...document.querySelectorAll(".filters option:checked")].some((each) => !each.defaultSelected);

export function resetFilters() {
  for (const form of document.querySelectorAll(".filters")) form.reset();
}

function tickOnly(ids) {
  for (const box of boxes()) box.checked = ids.includes(box.value);
  showTicks();
}

export function untickAll() {
  tickOnly([]);
  rememberTicks();
}

function rememberTicks() {
  history.replaceState({ ticked: tickedBoxes().map((box) => box.value) }, "");
}

function showTicks() {
  const form = document.querySelector("#selection");
  if (!form) return;
  const ticked = tickedBoxes().length;
  const all = document.querySelector("#all");
  all.checked = ticked > 0 && ticked === boxes().length;
  all.indeterminate = ticked > 0 && !all.checked;
  form.querySelector("fieldset").disabled = !ticked;
  form.querySelector("output").textContent = ticked ? `${ticked} selected` : "";
}

// On a closed menu, each arrow key or letter is a change. Such a choice waits for Enter or Apply, since loading it at
// once would make the options beyond it unreachable.
let isChoosingByKeys = false;
document.addEventListener("pointerdown", ({ target }) => {
  if (target.matches(".filters select")) isChoosingByKeys = false;
});
document.addEventListener("keydown", (event) => {
  if (!event.target.matches(".filters select")) return;
  isChoosingByKeys = true;
  if (event.key === "Enter" && hasUnappliedChoice()) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});
document.addEventListener("change", ({ target }) => {
  if (target.matches(".filters select") && !isChoosingByKeys) target.form.requestSubmit();
  if (target.id === "all") for (const box of boxes()) box.checked = target.checked;
  if (target.matches("#all, [name=ids]")) rememberTicks();
  showTicks();
});
// Once a person types a signal, its name stays, whatever the job waits for next. A refresh changes only an input's
// default value, and an input stops showing that once its value has been set.
document.addEventListener("input", ({ target }) => {
  const name = target.form?.elements.signal;
  if (name && name !== target) name.value = name.value;
});
document.addEventListener("refreshed", () => {
  showTicks();
  // A choice is never applied if the user walks away from it, or stops its page from loading.
  const isStillChoosing = isChoosingByKeys && document.activeElement.closest(".filters");
  if (hasUnappliedChoice() && !isStillChoosing) resetFilters();
});

// A page that the browser kept in memory comes back with its controls as the user left them.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of document.querySelectorAll("form:not(#selection)")) form.reset();
});
tickOnly(history.state?.ticked ?? []);
