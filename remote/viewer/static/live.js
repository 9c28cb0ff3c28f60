// Patch the page's regions to match a newer copy, without moving the reader or the focus.

import { all, one } from "./dom.js";
import { Idiomorph } from "./idiomorph.js";
import { filesInView, notePlace, returnTo } from "./place.js";
import { showTimes } from "./times.js";

const POLL_MILLISECONDS = 1000;

const layoutOf = (page) => all("[data-region]", page).map((region) => region.id).join();
let loading = null;
let acting = 0;

// Resolves to the page, to null if it could not be had, or to undefined if a later request took its place.
// Unlike fetch, this parses a page with no string ever becoming HTML, which the content policy forbids.
export function fetchPage(address, form) {
  loading?.abort();
  const request = new XMLHttpRequest();
  // An action is never abandoned, since its outcome must show.
  if (form) acting += 1;
  else loading = request;
  request.responseType = "document";
  request.open(form ? "POST" : "GET", address);
  request.setRequestHeader("accept", "text/html");
  request.send(form);
  return new Promise((resolve) => {
    request.onabort = () => resolve(undefined);
    request.onloadend = () => {
      if (loading === request) loading = null;
      if (form) acting -= 1;
      if (request.status === 401) location.reload();
      resolve(request.response);
    };
  });
}

// This page's address, naming the files in view so that the answer has their lines.
export function here() {
  const reading = filesInView().map((file) => file.id + (file.matches(".folded") ? ".folded" : "")).join("+");
  return location.pathname + location.search + (reading && `${location.search ? "&" : "?"}reading=${reading}`);
}

const PATCHING = {
  morphStyle: "innerHTML",
  restoreFocus: false,
  callbacks: {
    beforeNodeMorphed: (old, fresh) => !old.isEqualNode(fresh),
    // What the reader has opened stays open, and what they are typing stays. A new element starts empty.
    beforeAttributeUpdated: (name, element) =>
      !(name === "open" && element.hasChildNodes()) &&
      !(name === "value" && element.matches("input:focus, details[open] label input")),
  },
};

// Returns false if that page has other regions, and so must be loaded whole.
export function patch(page, { keepsPlace = true } = {}) {
  if (!page.getElementById("main") || layoutOf(page) !== layoutOf(document)) return false;
  const place = keepsPlace && notePlace();
  const refocus = noteFocus();
  dispatchEvent(new Event("beforepatch"));
  showTimes(page);
  for (const fresh of all("[data-region]", page)) {
    Idiomorph.morph(document.getElementById(fresh.id), [...fresh.childNodes], PATCHING);
  }
  dispatchEvent(new Event("afterpatch"));
  refocus();
  if (place) returnTo(place);
  document.title = page.title;
  document.body.dataset.version = page.body.dataset.version;
  return true;
}

// Patching may reuse an element for something else. The focus stays with what it meant, or else falls back to
// what held that or comes next, so Enter never presses another button and Tab goes on from the same place.
function noteFocus() {
  const focused = document.activeElement;
  if (!focused?.closest("[data-region]")) return () => {};
  const meaning = (element) => element.id || `${element.closest("[id]")?.id} ${element.name ?? element.textContent}`;
  const meant = meaning(focused);
  const [hunk, file] = [focused.closest("[data-hunk]"), focused.closest("[data-file]")];
  const from = (first, list) => (first ? list.slice(list.indexOf(first)) : []);
  const fallbacks = [...from(hunk, hunk && all("[data-hunk]", file)), ...from(file, all("[data-file]"))].map(({ id }) => id);
  const text = focused.textContent;
  return () => {
    const isSame = (element) => meaning(element) === meant && (element.id || element.textContent === text);
    const same = focused.isConnected && isSame(focused) ? focused : all(focused.tagName).find(isSame);
    const fallback = fallbacks.map((id) => document.getElementById(id)).find(Boolean);
    (same ?? fallback ?? one("#main")).focus({ preventScroll: true });
  };
}

export function showStatus(status) {
  const live = one("#live");
  if (live && live.dataset.status !== status) live.textContent = live.dataset.status = status;
}

// What is being selected or typed must not be replaced under the reader's hands.
export function isBusy() {
  const isTyping = document.activeElement?.matches("[data-region] :is(textarea, details input)");
  return getSelection().type === "Range" || isTyping;
}

export async function poll() {
  if (!document.hidden) {
    try {
      const answer = await fetch("version");
      // The token is gone, so the content goes too. The sign-in page takes its place.
      if (answer.status === 401) {
        document.body.replaceChildren();
        return location.reload();
      }
      const isBehind = answer.ok && (await answer.text()) !== document.body.dataset.version;
      showStatus(!answer.ok ? "offline" : isBehind && isBusy() ? "paused" : "live");
      if (isBehind && !isBusy() && !loading && !acting) {
        const page = await fetchPage(here());
        if (page && !isBusy() && !patch(page)) location.reload();
      }
    } catch {
      showStatus("offline");
    }
  }
  setTimeout(poll, POLL_MILLISECONDS);
}
