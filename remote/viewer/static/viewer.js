// Every page works without this script. It adds live updates, keys, copying and local times.

const POLL_MILLISECONDS = 1000;
const TOAST_MILLISECONDS = 5000;

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Times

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

function showTimes(root) {
  for (const time of all("time", root)) {
    const date = new Date(time.dateTime);
    if (isNaN(date)) continue;
    time.textContent = timeText(date, time.dataset.style);
    time.title = formats.full.format(date);
  }
}

// Regions: the parts of a page that are replaced by those of a newer copy

// Each as the server sent it, so that one which has not changed is left alone.
const sent = new Map(all("[data-region]").map((region) => [region.id, region.innerHTML]));
const layoutOf = (page) => all("[data-region]", page).map((region) => region.id).join();
let loading = null;

// Unlike fetch, this parses a page with no string ever becoming HTML, which the content policy forbids.
function fetchPage(url) {
  loading?.abort();
  const request = (loading = new XMLHttpRequest());
  request.responseType = "document";
  request.open("GET", url);
  request.send();
  return new Promise((resolve) => {
    request.onloadend = () => {
      if (loading === request) loading = null;
      resolve(request.response);
    };
  });
}

function replaceRegion(region, fresh) {
  const focusable = (root) => all("a, button, input, summary, [tabindex]", root);
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const place = focusable(region).indexOf(focused);
  const opened = all("details[open]", region).map((details) => details.id);
  // Rows that arrive above must not push away the ones being read.
  const top = region.getBoundingClientRect().top;
  const anchor = region.scrollTop && all("[data-id]", region).find((row) => row.getBoundingClientRect().top >= top);
  const anchorTop = anchor && anchor.getBoundingClientRect().top;

  sent.set(region.id, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  showTimes(region);

  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  const sameRow = anchor && document.getElementById(anchor.id);
  if (sameRow) region.scrollTop += sameRow.getBoundingClientRect().top - anchorTop;
  if (focused) (document.getElementById(focused.id) ?? focusable(region)[place])?.focus({ preventScroll: true });
}

// Resolves to false if the request failed, or a later one took its place.
async function update() {
  const page = await fetchPage(location.href);
  if (!page) return false;
  if (layoutOf(page) !== layoutOf(document)) location.reload();
  for (const fresh of all("[data-region]", page)) {
    const region = document.getElementById(fresh.id);
    if (region && sent.get(fresh.id) !== fresh.innerHTML) replaceRegion(region, fresh);
  }
  document.title = page.title;
  document.body.dataset.version = page.body.dataset.version;
  return true;
}

// Moving along a timeline

const showChosen = (block) => one("#timeline [aria-current]")?.scrollIntoView({ block, container: "nearest" });

let arrivedAt = location.search;

async function arrive() {
  arrivedAt = location.search;
  if (!(await update())) return;
  one("#main").scrollTop = 0;
  showChosen("nearest");
}

// With `stretch`, compare this step with the one at which the stretch began.
function choose(link, stretch, remember) {
  const url = new URL(link.href);
  const here = new URL(location.href).searchParams;
  const start = history.state?.start ?? here.get("at") ?? one("#timeline [aria-current]")?.dataset.id;
  const stretches = stretch && start && link.dataset.id && link.dataset.id !== start;
  if (stretches) url.searchParams.set("since", start);
  history[remember ? "pushState" : "replaceState"](stretches ? { start } : null, "", url);
  arrive();
}

// Staying live

function showStatus(status) {
  const live = one("#live");
  if (live.dataset.status !== status) live.textContent = live.dataset.status = status;
}

// What is being selected or typed must not be replaced under the reader's hands.
function isBusy() {
  return getSelection().type === "Range" || document.activeElement?.matches("[data-region] input");
}

async function poll() {
  if (!document.hidden) {
    try {
      const answer = await fetch("version");
      const version = await answer.text();
      // A token that was refused stays refused, and asking again would count against the rate limit.
      if (answer.status === 401) return showStatus("signed out");
      const isBehind = answer.ok && version !== document.body.dataset.version;
      showStatus(!answer.ok ? "offline" : isBehind && isBusy() ? "paused" : "live");
      if (isBehind && !isBusy() && !loading) await update();
    } catch {
      showStatus("offline");
    }
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

// Copying

let toastTimer;

async function copy(command) {
  const toast = one("#toast");
  const [label, code] = toast.children;
  code.textContent = command;
  label.textContent = "Copied";
  toast.hidden = false;
  clearTimeout(toastTimer);
  try {
    await navigator.clipboard.writeText(command);
    toastTimer = setTimeout(() => (toast.hidden = true), TOAST_MILLISECONDS);
  } catch {
    // Browsers keep the clipboard from a page that came over plain HTTP from another host.
    label.textContent = "Copy this, then press Escape";
    getSelection().selectAllChildren(code);
  }
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("overtrace-theme", root.dataset.theme);
}

// Keys and clicks

function focusNext(items, step, fallback) {
  const focused = items.find((item) => item.contains(document.activeElement));
  const from = items.indexOf(focused ?? fallback);
  const next = items[from < 0 ? 0 : from + step];
  next?.focus({ preventScroll: true });
  return next;
}

function moveRow(step, stretch) {
  const timeline = one("#timeline");
  const row = focusNext(all("[data-row]", timeline ?? document), step, timeline && one("[aria-current]", timeline));
  row?.scrollIntoView({ block: "nearest" });
  if (row && timeline) choose(row, stretch, false);
}

const moveFile = (step) => focusNext(all("[data-file]"), step)?.scrollIntoView({ block: "start" });

const KEYS = {
  j: () => moveRow(1, false),
  k: () => moveRow(-1, false),
  J: () => moveRow(1, true),
  K: () => moveRow(-1, true),
  n: () => moveFile(1),
  p: () => moveFile(-1),
};
let prefix = "";

addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    one("#toast").hidden = true;
    if (event.target.matches("input")) event.target.blur();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
  const key = prefix + event.key;
  prefix = key === "g" ? "g " : "";
  const target = all("[data-key]").find((element) => element.dataset.key === key);
  if (!target && !Object.hasOwn(KEYS, key)) return;
  event.preventDefault();
  if (!target) KEYS[key]();
  else if (target.matches("input")) target.focus();
  else target.click();
});

addEventListener("click", (event) => {
  const button = event.target.closest("[data-copy]");
  const link = event.target.closest("a[data-swap]");
  if (button) copy(button.dataset.copy);
  if (event.target.closest("#theme")) switchTheme();
  if (link && one("#timeline") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    if (event.shiftKey) getSelection().removeAllRanges();
    choose(link, event.shiftKey, true);
  }
});

// A link to a place on the page is a step in history too, but needs no request.
addEventListener("popstate", () => location.search === arrivedAt || arrive());

showTimes(document);
setInterval(() => isBusy() || showTimes(document), 30_000);
showChosen("center");
if (one("#live")) poll();
