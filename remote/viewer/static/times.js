// Times in the reader's own zone.

import { all } from "./dom.js";

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const formats = {
  full: new Intl.DateTimeFormat(undefined, { year: "numeric", month: "short", day: "numeric", ...CLOCK }),
  today: new Intl.DateTimeFormat(undefined, CLOCK),
  earlier: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...CLOCK, second: undefined }),
  ago: new Intl.RelativeTimeFormat("en"),
};
const UNITS = Object.entries({ year: 31_536_000, month: 2_592_000, day: 86_400, hour: 3600, minute: 60 });

function timeText(date, style) {
  if (style === "full") return formats.full.format(date);
  if (style === "clock") {
    return formats[date.toDateString() === new Date().toDateString() ? "today" : "earlier"].format(date);
  }
  const seconds = (Date.now() - date) / 1000;
  const [unit, length] = UNITS.find(([, length]) => seconds >= length) ?? [];
  return unit ? formats.ago.format(-Math.floor(seconds / length), unit) : "just now";
}

export function showTimes(root) {
  for (const time of all("time", root)) {
    const date = new Date(time.dateTime);
    if (isNaN(date)) continue;
    const text = timeText(date, time.dataset.style);
    if (time.textContent !== text) time.textContent = text;
    time.title = formats.full.format(date);
  }
}
