"""Time overtrace beside its peers, interleaved in one run, and print medians and ratios as Markdown."""

import argparse
import pkgutil
from importlib import import_module
from pathlib import Path

from . import suites
from .harness import django, open_bench


def main() -> None:
    known = {
        found.name: import_module(f"{suites.__name__}.{found.name}")
        for found in pkgutil.iter_modules(suites.__path__)
    }
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="\n".join(
            f"  {name:<10} {(suite.__doc__ or '').splitlines()[0]}" for name, suite in known.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="SUITE", help="default: jobs")
    parser.add_argument("--repo", type=Path, help="a git repository, which is copied (default: Django 5.2)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the jobs whose name matches")
    parser.add_argument("--job", default="", metavar="SCRIPT", help="for `script`: the shell script to time")
    parser.add_argument(
        "--prepare", default="", metavar="SCRIPT", help="for `script`: runs once in each folder"
    )
    parser.add_argument(
        "--baseline",
        default="",
        metavar="PROGRAM",
        help="for `jobs`: another overtrace, for cold starts",
    )
    parser.add_argument("--drop-caches", action="store_true", help="as root, empty the page cache for those")
    arguments = parser.parse_args()
    for name in arguments.suites:
        if name not in known:
            parser.error(f"{name} is not one of: {', '.join(known)}")
    source = (arguments.repo or django()).resolve()
    for name in arguments.suites or ["jobs"]:
        where = "" if name == "jobs" else f", on {source.name}"
        print(f"\n## {name}{where}\n\n| Job | overtrace | Peer | Peer's time | Peer / overtrace |")
        print("| --- | --: | --- | --: | --: |", flush=True)
        with open_bench(source, arguments.rounds, arguments.only) as bench:
            bench.job, bench.prepare = arguments.job, arguments.prepare
            bench.baseline, bench.drops_caches = arguments.baseline, arguments.drop_caches
            known[name].run(bench)


main()
