"""An accept in Chromium, from the click until its result is drawn, by the page's own clock."""

import statistics

from benchmarks.harness import OURS, Bench
from overtrace import api
from support.history import record
from support.project import Project
from support.viewer import viewing

CLICK = """selector => new Promise((resolve, reject) => {
    const [notice, began] = [document.getElementById("notice"), performance.now()];
    const drawn = () => requestAnimationFrame(() => resolve(performance.now() - began));
    const shown = () => (notice.textContent.includes("Accepted") ? drawn() : reject(notice.textContent));
    new MutationObserver(shown).observe(notice, { childList: true });
    document.querySelector(selector).click();
})"""


def run(bench: Bench) -> None:
    # `scripts/bench` installs Playwright only for this suite.
    from playwright.sync_api import sync_playwright

    from support.browsers import enter, launch

    project = Project(bench.copy())
    bench.cleanup.callback(project.repo.close)
    store = project.repo.store
    tree = bytes.fromhex(api.show(project.repo, "worktree")["tree"])
    modules = [(path, old) for path, old in store.trees.walk(tree) if path.endswith(b".py") and old.size]
    edits = {path: store.files.read(old) + b"pass\n" for path, old in modules[: bench.rounds + 10]}
    record(project, "work", edits)
    with viewing(project) as ui, sync_playwright() as playwright:
        page = launch(playwright, "chromium").new_page()
        enter(page, ui, "trace?name=work")
        first, *others = (page.evaluate(CLICK, ".file .accept") for _ in range(bench.rounds + 1))
        whole = page.evaluate(CLICK, "#summary .accept")
    bench.report("accept a file, first time", {OURS: first})
    bench.report("accept a file", {OURS: statistics.median(others)})
    bench.report("accept the trace", {OURS: whole})
