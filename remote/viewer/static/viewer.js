// Pages can be read, and their buttons act, without scripts. These add live updates, keys and comments.

import { all, one, toast } from "./dom.js";
import { fetchPage, isBusy, patch, poll, showStatus } from "./live.js";
import { filesInView, notePlace, returnTo } from "./place.js";
import { act, closeComposer, closeMenus, commentOn, commentOnHunk, dismissNotice } from "./review.js";
import { showTimes } from "./times.js";

// History. Browsers restore only the page's own scrolling, and only by pixels.

history.scrollRestoration = "manual";
// The address whose content is on the page. Going back changes `location` before that.
let shown = new URL(location.href);

function savePlace() {
  if (!one("#main")) return;
  try {
    sessionStorage.setItem(shown.href, JSON.stringify(notePlace()));
  } catch {
    sessionStorage.clear(); // It is full of the places of earlier pages.
  }
}

const savedPlace = () => JSON.parse(sessionStorage.getItem(location.href));

addEventListener("pagehide", savePlace);

// Moving along a timeline

const showChosen = (block) => one("#timeline [aria-current]")?.scrollIntoView({ block, container: "nearest" });

// The address changes only once its page is here. `commit` changes it.
async function arrive(url, commit, place) {
  const page = await fetchPage(url);
  if (page === null) {
    showStatus("offline");
    toast("Not loaded", "The viewer did not answer. Is it still running?");
  }
  if (!page) return;
  const [, timeline] = notePlace();
  savePlace();
  commit();
  shown = new URL(location.href);
  if (!patch(page, { keepsPlace: false })) return location.reload();
  if (place) return returnTo(place);
  one("#main").scrollTop = 0;
  returnTo([notePlace()[0], timeline]);
  showChosen("nearest");
}

// With `stretch`, compare this step with the one at which the stretch began.
function choose(link, stretch, remember) {
  const url = new URL(link.href);
  const here = new URL(location.href).searchParams;
  const start = history.state?.start ?? here.get("at") ?? one("#timeline [aria-current]")?.dataset.id;
  const stretches = stretch && start && link.dataset.id && link.dataset.id !== start;
  if (stretches) url.searchParams.set("since", start);
  arrive(url, () => history[remember ? "pushState" : "replaceState"](stretches ? { start } : null, "", url));
}

addEventListener("popstate", () => {
  const place = savedPlace();
  // A link to a part of the page is a step in history too, but needs no request.
  if (location.search === shown.search) {
    shown = new URL(location.href);
    return location.hash || !place ? one(":target")?.scrollIntoView() : returnTo(place);
  }
  // If this fails, the next poll that gets through loads it.
  document.body.dataset.version = "";
  arrive(location.href, () => {}, place);
});

// Copying and choices

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    toast("Copied", text);
  } catch {
    // Browsers keep the clipboard from a page that came over plain HTTP from another host.
    getSelection().selectAllChildren(toast("Copy this, then press Escape", text, true));
  }
}

function toggle(choice) {
  const choices = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = { theme: (choices.theme || system) === "dark" ? "light" : "dark", split: choices.split ? "" : "on" };
  const place = notePlace();
  localStorage.setItem(`overtrace-${choice}`, (choices[choice] = next[choice]));
  returnTo(place);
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

// The focus counts only while it is in view, since the reader may have scrolled on.
const focusedFile = () => filesInView().find((file) => file.contains(document.activeElement));

function moveFile(step) {
  const files = all("[data-file]");
  const from = focusedFile() ?? filesInView()[0];
  // From the top of the page, the first file is the next one.
  const isAtTop = !focusedFile() && !notePlace()[0].scrollTop;
  const next = files[isAtTop || !from ? 0 : files.indexOf(from) + step];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "start" });
}

const markSeen = () => (focusedFile() ?? filesInView()[0])?.querySelector("[data-seen]")?.click();

const KEYS = {
  j: () => moveRow(1, false),
  k: () => moveRow(-1, false),
  J: () => moveRow(1, true),
  K: () => moveRow(-1, true),
  n: () => moveFile(1),
  p: () => moveFile(-1),
  v: markSeen,
};
let prefix = "";

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, textarea");
  if (event.key === "Escape") {
    one("#toast").hidden = true;
    closeMenus(null);
    if (isTyping) event.target.blur();
    else dismissNotice();
  }
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (event.key === "Enter" && hasModifier) event.target.closest("#composer")?.requestSubmit();
  if (hasModifier || isTyping) return;
  const key = prefix + event.key;
  prefix = key === "g" ? "g " : "";
  // The diff's pages come before the timeline's.
  const target = [...all("#main [data-key]"), ...all("[data-key]")].find((element) => element.dataset.key === key);
  if (!target && !Object.hasOwn(KEYS, key)) return;
  event.preventDefault();
  if (!target) KEYS[key]();
  else if (target.matches("input")) target.focus();
  else target.click();
});

const CLICKS = {
  "[data-copy]": (button) => copy(button.dataset.copy),
  "[data-toggle]": (button) => toggle(button.dataset.toggle),
  "[data-comment]": commentOnHunk,
  "[data-cancel]": closeComposer,
  "[data-dismiss]": dismissNotice,
  // Without this browser's own session.
  "#share": () => copy(location.href.replace(ownSession ?? "", "")),
};

addEventListener("click", (event) => {
  closeMenus(event.target);
  // The first click of a double click may have put another button under the pointer.
  if (event.detail > 1 && event.target.closest("[name=do]")) event.preventDefault();
  for (const [selector, handle] of Object.entries(CLICKS)) {
    const element = event.target.closest(selector);
    if (element) handle(element);
  }
  // A line's number belongs to the row itself, and its text to a child.
  if (event.target.matches(".code > [data-new]")) commentOn(event.target);
  const link = event.target.closest("a[data-swap]");
  if (link && one("#timeline") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    if (event.shiftKey) getSelection().removeAllRanges();
    choose(link, event.shiftKey, true);
  } else if (event.target.closest("a[href^='#']")) savePlace();
});

addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  act(event.target, event.submitter);
});

showTimes(document);
setInterval(() => isBusy() || showTimes(document), 30_000);
const isReturn = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
if (isReturn && savedPlace()) returnTo(savedPlace());
else {
  showChosen("center");
  // What a run printed last is what it waits at, or failed with.
  one(".output")?.scrollIntoView({ block: "end" });
}
if (one("#live")) poll();
