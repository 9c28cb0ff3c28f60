export const one = (selector, root = document) => root.querySelector(selector);
export const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const TOAST_MILLISECONDS = 5000;
let toastTimer;

// Returns the element that holds `text`.
export function toast(label, text, stays = false) {
  const box = one("#toast");
  box.firstElementChild.textContent = label;
  box.lastElementChild.textContent = text;
  box.hidden = false;
  clearTimeout(toastTimer);
  if (!stays) toastTimer = setTimeout(() => (box.hidden = true), TOAST_MILLISECONDS);
  return box.lastElementChild;
}
