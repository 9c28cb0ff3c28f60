// The reader's place: which lines are in view, and where. It outlasts updates, reloads and going back.

import { all, one } from "./dom.js";

const ANCHORS = ".code > [data-new], .comment, [data-anchor], [data-row], [data-file]";

// In a narrow window the page scrolls, and not its main pane.
function panes() {
  const main = one("#main");
  const page = getComputedStyle(main).overflowY === "auto" ? main : document.scrollingElement;
  return [[main, page], ...all("#timeline").map((timeline) => [timeline, timeline])];
}

// Places are stored in the browser, where no file's text may stay behind.
const digest = (text) => [...text].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) | 0, 0);

// A line of a diff is known by its file and its text, since its number changes with the lines above it.
export function keyOf(element) {
  if (element.id || !element.matches("[data-new]")) return element.id || element.getAttribute("href");
  return `${element.closest("[id^=file-]")?.id} ${element.tagName} ${digest(element.textContent)}`;
}

export const byKey = (root) => Map.groupBy(all(ANCHORS, root), keyOf);

const topOf = (scroller) => Math.max(scroller.getBoundingClientRect().top, 0);

function inView(elements, scroller) {
  const top = topOf(scroller);
  return elements.filter((element) => {
    const box = element.getBoundingClientRect();
    return box.height && box.bottom > top && box.top < innerHeight;
  });
}

export const filesInView = () => inView(all("[data-file]"), panes()[0][1]);

export function notePlace() {
  return panes().map(([root, scroller]) => {
    // At the very top, what arrives should show.
    if (!scroller.scrollTop) return { scrollTop: 0, anchors: [] };
    const twins = byKey(root);
    const anchors = inView(all(ANCHORS, root), scroller).map((element) => {
      const key = keyOf(element);
      const same = twins.get(key);
      // A line that occurs once is the best guide, and a whole file the worst.
      const rank = element.matches("[data-file]") ? 2 : Number(same.length > 1);
      return { key, rank, index: same.indexOf(element), of: same.length, top: element.getBoundingClientRect().top };
    });
    // If all that is in view is accepted or discarded, reading goes on with the next file.
    const next = all("[data-file]", root).find((file) => file.getBoundingClientRect().top >= innerHeight);
    if (next) anchors.push({ key: next.id, rank: 3, index: 0, of: 1, top: topOf(scroller) });
    return { scrollTop: scroller.scrollTop, anchors: anchors.sort((a, b) => a.rank - b.rank) };
  });
}

export function returnTo(place) {
  panes().forEach(([root, scroller], pane) => {
    const { scrollTop, anchors } = place[pane] ?? { scrollTop: 0, anchors: [] };
    const twins = anchors.length ? byKey(root) : null;
    const anchor = anchors.find(({ key, of }) => twins.get(key)?.length === of);
    if (!anchor) return (scroller.scrollTop = scrollTop);
    const box = twins.get(anchor.key)[anchor.index].getBoundingClientRect();
    // A file that has been folded would now end above the window.
    scroller.scrollTop += box.top - (anchor.top + box.height > topOf(scroller) ? anchor.top : topOf(scroller));
  });
}
