// Follows early.js. A link that was passed on opens in the newest of this browser's sessions that covers it.

async function sessionFor(target) {
  for (const session of sessions()) {
    const { status } = await fetch(session + target, { method: "HEAD", redirect: "manual" });
    if (status === 401) keepSessions(sessions().filter((each) => each !== session));
    else if (status !== 403 && status !== 429) return session;
  }
}

// Hidden from the start, so that the form never shows, takes a key and goes again.
document.documentElement.hidden = true;
addEventListener("DOMContentLoaded", async () => {
  const form = document.getElementById("sign-in");
  if (form) {
    const target = form.elements.next.value;
    const session = await sessionFor(target).catch(() => null);
    if (session) return location.replace(session + target + location.hash);
    form.action += location.hash;
  }
  document.documentElement.hidden = false;
  form?.elements.token.focus();
});
