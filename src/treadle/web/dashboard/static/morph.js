// Makes the page match a newer copy of itself, touching only what differs, so that focus, selection and scroll stay.
//
// Children are paired by `id` or `data-row`, and otherwise in order. A `data-rows` list keeps its rows while the
// user is working with them. `data-own` names what belongs to the browser: an attribute, or "children".

const keyOf = (node) => `${node.nodeName} ${node.getAttribute?.("data-row") ?? node.getAttribute?.("id") ?? ""}`;

function holdsSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

const inUse = (node) => node.contains(document.activeElement) || holdsSelection(node);

// Returns whether anything was held back. With `force`, as after the user's own action, nothing is.
export function morph(old, fresh, force) {
  if (old.isEqualNode(fresh)) return false;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (!force && holdsSelection(old)) return true;
    old.data = fresh.data;
    return false;
  }
  if (old.matches("select:focus")) return false; // its menu may be open
  const own = old.dataset.own;
  for (const { name } of [...old.attributes]) {
    if (name !== own && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== own && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  return own !== "children" && morphChildren(old, fresh, force);
}

function morphChildren(old, fresh, force) {
  const unpaired = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((child) => [unpaired.get(keyOf(child))?.shift(), child]);
  const leaving = [...unpaired.values()].flat();
  const shifts = leaving.length > 0 || pairs.some(([kept], at) => kept !== old.childNodes[at]);
  const busy = () => old.querySelector(":checked, :focus-visible") || leaving.some(inUse);
  const frozen = !force && shifts && old.hasAttribute("data-rows") && busy();
  let held = false;
  for (const [kept, child] of pairs) if (kept) held = morph(kept, child, force) || held;
  if (frozen) return true;

  for (const node of leaving) node.remove();
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept && kept !== place && inUse(kept)) place = kept; // moving it would drop focus: the others move instead
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
  }
  return held;
}
