// Shows times in the reader's zone.

const minute = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const second = { ...minute, second: "2-digit" };
const date = { ...second, month: "short", day: "numeric" };
const full = { ...date, year: "numeric", timeZoneName: "short" };
const formats = Object.fromEntries(
  Object.entries({ minute, second, date, full }).map(([name, parts]) => [name, new Intl.DateTimeFormat([], parts)]),
);

export const local = (moment, style) => formats[style].format(new Date(moment));

export function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title = local(time.dateTime, "full");
    if (time.dataset.clock) time.textContent = local(time.dateTime, time.dataset.clock);
  }
}
