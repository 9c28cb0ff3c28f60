"""Launch a planned sandbox in its trace's network, and say what it reached and was refused."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Unpack

from overtrace.overlayfs import sandbox
from overtrace.overlayfs.network import client
from overtrace.overlayfs.network.policy import Policy, Report
from overtrace.overlayfs.sandbox.refused_paths import refused_paths
from overtrace.system import caller

from .tee import relayed

_KEPT_ERRORS = 64 << 10


@dataclass
class Confined:
    plan: sandbox.Plan
    # See `late_masks.masking`.
    masking: Callable[[], AbstractContextManager[Callable[[int], None]]]
    # None for the host's network.
    policy: Policy | None
    spare: client.Spare | None
    environ: Mapping[str, str]
    # What the mount leaves out of the worktree.
    hidden: Sequence[str]
    on_network: Callable[[Report], None]
    # The end of what its terminal shows, where that can be known.
    screen: Callable[[], bytes]

    def __call__(self, **options: Unpack[sandbox.JobOptions]) -> sandbox.Outcome:
        def on_spawn(pid: int) -> None:
            start_masking(pid)
            if callback := options.get("on_spawn"):
                callback(pid)

        errors, member = bytearray(), None
        capture, streams = options.get("capture", False), options.get("streams", (1, 2))
        with ExitStack() as stack:
            start_masking = stack.enter_context(self.masking())
            if self.policy:
                spare, self.spare = self.spare, None
                joined = client.joined(
                    self.plan.site.folder, self.policy, self.environ, spare, self.on_network
                )
                member = stack.enter_context(joined)
            if not capture:
                streams = stack.enter_context(_keeping_errors(streams, errors))
            entry = member.entry if member else ()
            outcome = sandbox.launch(self.plan, entry, capture=capture, streams=streams, on_spawn=on_spawn)
        report = member.report if member else outcome.report
        if outcome.status:
            said = outcome.output or bytes(errors) or self.screen()[-_KEPT_ERRORS:]
            report["refused"] += refused_paths(self.plan, self.hidden, said)
        return replace(outcome, report=report)


@contextmanager
def _keeping_errors(streams: tuple[int, int], kept: bytearray) -> Iterator[tuple[int, int]]:
    """Keep the end of standard error. Not on the user's terminal, which shells control by that file."""
    out, errors = streams
    if _is_users_terminal(errors):
        yield streams
        return

    def keep(data: bytes, _: int) -> None:
        kept.extend(data)
        del kept[:-_KEPT_ERRORS]

    with relayed((errors, errors), keep, outlives_reader=False) as (relay, _):
        yield relay if os.path.sameopenfile(out, errors) else out, relay


def _is_users_terminal(file: int) -> bool:
    """As opposed to the one that `test` relays its command's output through."""
    return caller.is_terminal(file) or (
        os.isatty(file) and os.isatty(0) and os.ttyname(0) == os.ttyname(file)
    )
