"""A script of your own (--job), such as a test suite or a build, in each kind of folder."""

from ..harness import Bench, sh
from ..views import Views


def run(bench: Bench) -> None:
    views = Views(bench)
    for path in views.paths.values():
        sh(bench.prepare, path)
        sh(bench.job, path)  # once untimed, so that every contender is warm
    views.compare(f"`{bench.job}`", bench.job)
