// Decides whether an action needs a question first, and asks it.

import { tickedBoxes } from "./controls.js";
import { element } from "./elements.js";

const dialog = document.querySelector("#confirm");
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const sentences = (...parts) => parts.filter(Boolean).join(" ");

// Returns the question's text, the jobs that it lists and the label of its button, or nothing if none is needed.
export function questionFor(form, button) {
  const label = button.textContent;
  const { question, consequence, onlyIf } = button.dataset;
  if (form.id === "selection") return aboutTickedJobs(button.value, label, consequence);
  const [field, number] = onlyIf?.split("=") ?? [];
  if (!question || (field && form.elements[field]?.valueAsNumber !== Number(number))) return null;
  return { text: sentences(question, consequence), label };
}

function aboutTickedJobs(verb, label, consequence) {
  const ticked = tickedBoxes().map((box) => box.dataset);
  const jobs = ticked.filter((job) => job.verbs.split(" ").includes(verb));
  const surprises = verb === "retry" ? jobs.filter((job) => job.surprise) : [];
  if (jobs.length === 0 || (verb === "retry" && surprises.length === 0)) return null;
  const others = ticked.length - jobs.length;
  const rest = others ? `This does not apply to ${counted(others, "other ticked job")}.` : "";
  return {
    text: sentences(`${label} ${counted(jobs.length, "job")}?`, consequence, rest),
    jobs: jobs.map((job) => ({ name: job.name, about: job.about, warning: surprises.includes(job) && job.surprise })),
    label,
  };
}

export function confirmed({ text, jobs = [], label }) {
  const items = jobs.map(({ name, about, warning }) =>
    element("li", "", element("code", "", name), " ", element("span", "dim", about), warning ? element("b", "", warning) : ""),
  );
  dialog.querySelector("p").textContent = text;
  dialog.querySelector("ul").replaceChildren(...items);
  dialog.querySelector("[value=yes]").textContent = label;
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "yes");
  });
}

// A question that was left open would be out of date after Back or Forward.
addEventListener("pagehide", () => dialog.close("no"));
