// Runs before the first paint, so that a chosen theme or layout never flashes the other one.
for (const choice of ["theme", "split"]) {
  document.documentElement.dataset[choice] = localStorage.getItem(`overtrace-${choice}`) ?? "";
}

// The cookie is for a random path. Storage is bound to this port, unlike cookies, so it may hold that path.
const SESSION = /^\/~[0-9a-f]{32}(?=\/)/;
const ownSession = location.pathname.match(SESSION)?.[0];
const sessions = () => localStorage.getItem("overtrace-sessions")?.split(" ").filter(Boolean) ?? [];

function keepSessions(paths) {
  localStorage.setItem("overtrace-sessions", [...new Set(paths)].slice(0, 20).join(" "));
}

if (ownSession && !("refused" in document.documentElement.dataset)) keepSessions([ownSession, ...sessions()]);
