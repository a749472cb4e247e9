// Shows times in the reader's zone.

const minute = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const second = { ...minute, second: "2-digit" };
const date = { ...second, month: "short", day: "numeric" };
const withYear = { ...date, year: "numeric" };
const full = { ...withYear, timeZoneName: "short" };
const formats = Object.fromEntries(
  Object.entries({ minute, second, date, withYear, full }).map(([name, parts]) => [name, new Intl.DateTimeFormat([], parts)]),
);

export function local(text, style) {
  const moment = new Date(text);
  const needsYear = style === "date" && moment.getFullYear() !== new Date().getFullYear();
  return formats[needsYear ? "withYear" : style].format(moment);
}

export function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title = local(time.dateTime, "full");
    if (time.dataset.clock) time.textContent = local(time.dateTime, time.dataset.clock);
  }
}
