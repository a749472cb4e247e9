// Keyboard shortcuts.

const shortcuts = document.querySelector("#shortcuts");
const currentRow = () => document.activeElement.closest("main tr");
let previous;

function move(by) {
  const links = [...document.querySelectorAll("main td.main > a")];
  const at = links.findIndex((link) => link.closest("tr") === currentRow());
  links[at < 0 ? 0 : at + by]?.focus();
}

const commands = {
  "/": () => [...document.querySelectorAll("input[type=search]")].at(-1).select(),
  "?": () => shortcuts.showModal(),
  j: () => move(1),
  k: () => move(-1),
  n: () => document.querySelector(".pager [rel=next]")?.click(),
  p: () => document.querySelector(".pager [rel=prev]")?.click(),
  x: () => currentRow()?.querySelector("[type=checkbox]")?.click(),
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.closest("dialog, select, input:not([type=checkbox])")) return;
  const section = [...document.querySelectorAll("[data-key]")].find((link) => link.dataset.key === key);
  const command = previous === "g" && section ? () => section.click() : commands[key];
  previous = key;
  if (command) {
    event.preventDefault();
    command();
  }
});
document.querySelector("#help").addEventListener("click", commands["?"]);
