// Reads out a chart's values, under the pointer or by the arrow keys.

import { element } from "./elements.js";
import { local } from "./times.js";

const readout = document.querySelector("#readout");
const crosshair = document.querySelector("#crosshair");
let share = 1; // how far along the chart, from 0 to 1

function show(plot, steps = 0) {
  const readings = plot ? JSON.parse(plot.dataset.readings) : [];
  readout.hidden = crosshair.hidden = readings.length < 2;
  if (readout.hidden) return;
  const last = readings.length - 1;
  const index = Math.max(0, Math.min(last, Math.round(share * last) + steps));
  share = index / last;
  const [time, ...values] = readings[index];
  const names = [...plot.parentElement.querySelectorAll(".legend span")];
  readout.replaceChildren(
    element("div", "dim", local(time, "date")),
    ...names.map((name, at) => element("div", "legend", name.cloneNode(true), element("b", "", values[at]))),
  );
  const box = plot.getBoundingClientRect();
  const x = box.left + scrollX + share * box.width;
  const top = `${box.top + scrollY}px`;
  const beside = share > 0.5 ? x - readout.offsetWidth - 10 : x + 10;
  Object.assign(crosshair.style, { left: `${x}px`, top, height: `${box.height}px` });
  Object.assign(readout.style, { left: `${Math.max(4, beside)}px`, top });
}

document.addEventListener("pointermove", ({ target, clientX }) => {
  const plot = target.closest?.(".plot");
  const box = plot?.getBoundingClientRect();
  if (box) share = (clientX - box.left) / box.width;
  show(plot);
});
document.addEventListener("focusin", ({ target }) => show(target.closest(".plot")));
document.addEventListener("refreshed", () => show(document.querySelector(".plot:hover, .plot:focus-visible")));
document.addEventListener("keydown", ({ target, key }) => {
  const steps = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (steps && target.matches(".plot")) show(target, steps);
});
