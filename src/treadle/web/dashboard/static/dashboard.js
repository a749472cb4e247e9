// The entry point. Each module attaches its own listeners.

import "./live.js";
import "./controls.js";
import "./actions.js";
import "./charts.js";
import "./keys.js";

// Where tabs or a graph scroll sideways, start with the current one in view.
const middle = (element) => element.getBoundingClientRect().left + element.getBoundingClientRect().width / 2;
for (const current of document.querySelectorAll("[aria-current]")) {
  const strip = current.closest("nav, .graph");
  strip.scrollLeft += middle(current) - middle(strip);
}
