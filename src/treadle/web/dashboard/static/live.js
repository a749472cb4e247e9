// Keeps the page up to date by fetching it again.

import { morph } from "./morph.js";
import { localize } from "./times.js";

const INTERVAL = 2000;
const PATIENCE = 15000;
const REST_PER_FETCH = 10; // a slow page is fetched less often, so that open tabs never load the store
const main = document.querySelector("main");
const light = document.querySelector("#live");
let paused = false;
let timer;
let latest = 0;

function show(state) {
  light.textContent = state;
  light.dataset.state = state;
}

export async function refresh(force = false) {
  clearTimeout(timer);
  const turn = ++latest;
  const began = performance.now();
  const signal = AbortSignal.timeout(PATIENCE);
  const answer = await fetch(location.href, { signal, headers: { accept: "text/html" } })
    .then(async (response) => ({ status: response.status, text: await response.text() }))
    .catch(() => ({ status: 0, text: "" }));
  if (turn !== latest) return;
  if ([401, 403].includes(answer.status)) return location.reload(); // to the login form, or the refusal
  if (!paused) timer = setTimeout(poll, Math.max(INTERVAL, Math.min(REST_PER_FETCH * (performance.now() - began), PATIENCE)));

  const page = new DOMParser().parseFromString(answer.text, "text/html");
  const assets = page.documentElement.dataset.assets;
  if (!assets || answer.status >= 500) return show("Offline"); // what was last known stays in view
  if (assets !== document.documentElement.dataset.assets) return show("Reload"); // the server was upgraded
  for (const unused of page.querySelectorAll("noscript")) unused.remove();
  localize(page);
  const held = morph(main, page.querySelector("main"), force);
  document.title = page.title;
  show(paused ? "Paused" : held ? "Held" : "Live");
  document.dispatchEvent(new Event("refreshed"));
}

function poll() {
  if (!paused && !document.hidden) refresh();
}

light.addEventListener("click", () => {
  if (light.dataset.state === "Reload") return location.reload();
  paused = !paused;
  latest++;
  show(paused ? "Paused" : "Live");
  poll();
});
document.addEventListener("visibilitychange", poll);
addEventListener("pageshow", ({ persisted }) => persisted && refresh()); // it is as old as when the user left it

for (const unused of main.querySelectorAll("noscript")) unused.remove();
localize(main);
show("Live");
timer = setTimeout(poll, INTERVAL);
