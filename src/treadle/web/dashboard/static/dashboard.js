// The entry point. Each module attaches its own listeners.

import "./live.js";
import "./actions.js";
import "./charts.js";
import "./keys.js";

for (const current of document.querySelectorAll("nav [aria-current]")) {
  const bar = current.parentElement; // on a phone it scrolls sideways
  bar.scrollLeft = current.offsetLeft - bar.offsetLeft - (bar.clientWidth - current.offsetWidth) / 2;
}
