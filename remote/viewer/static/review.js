// Buttons that act, what came of them, and writing a comment.

import { all, one, toast } from "./dom.js";
import { fetchPage, here, patch, showStatus } from "./live.js";
import { byKey, keyOf } from "./place.js";

const pending = new Set();

export async function act(form, button) {
  const fields = new URLSearchParams(new FormData(form, button));
  const action = fields.get("do");
  if (pending.has(action)) return;
  pending.add(action);
  button?.setAttribute("aria-busy", "true");
  const address = location.search;
  const page = await fetchPage(here(), fields);
  pending.delete(action);
  button?.removeAttribute("aria-busy");
  const notice = page?.getElementById("notice");
  if (!notice) {
    showStatus("offline");
    const said = page && one("[role=alert]", page)?.textContent;
    return toast("Failed", said ?? "The viewer did not answer. Look at the page again once it is live.", true);
  }
  const refusal = one(".refused", notice);
  if (!refusal) {
    form.closest("details")?.removeAttribute("open");
    if (form.id === "composer") closeComposer();
  }
  // The reader may have gone on to another step meanwhile.
  if (address === location.search) patch(page);
  const hadFocus = one("#notice").contains(document.activeElement);
  if (notice.firstElementChild || hadFocus) one("#notice").replaceChildren(...notice.children);
  if (refusal || hadFocus) (one("#notice > *") ?? one("#main")).focus({ preventScroll: true });
}

export const dismissNotice = () => one("#notice").replaceChildren();

// The form names the state that showed when it was opened, whatever arrives while it is open.
let composer = null;

export function commentOn(row) {
  const file = row.closest("[data-comment-new]");
  if (!file) return;
  const form = composer?.form ?? one("#new-comment").content.firstElementChild.cloneNode(true);
  form.elements.do.value = row.dataset.new ? file.dataset.commentNew : file.dataset.commentOld;
  form.elements.line.value = row.dataset.new || row.dataset.old;
  const key = keyOf(row);
  composer = { form, key, index: byKey(file).get(key).indexOf(row), file: file.id };
  row.after(form);
  form.elements.text.focus();
}

export function commentOnHunk(button) {
  const hunk = button.closest("[id^=hunk-]");
  commentOn(one("ins", hunk) ?? one("del", hunk) ?? one("[data-new]", hunk));
}

export function closeComposer() {
  const file = composer?.form.closest("[data-file]");
  composer?.form.remove();
  composer = null;
  file?.focus({ preventScroll: true });
}

addEventListener("beforepatch", () => composer?.form.remove());
addEventListener("afterpatch", () => {
  if (!composer) return;
  const file = document.getElementById(composer.file);
  const row = file && byKey(file).get(composer.key)?.[composer.index];
  // A draft is never lost, even if its line is.
  (row ?? file?.firstElementChild ?? one("#main > *")).after(composer.form);
});

export function closeMenus(except) {
  for (const menu of all(".menu[open]")) if (!menu.contains(except)) menu.removeAttribute("open");
}
