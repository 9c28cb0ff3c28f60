"""Start one of overtrace's own background processes."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path


def start_detached(
    arguments: Sequence[str | Path],
    folder: Path | str | None,
    environ: Mapping[str, str],
    *,
    stdin: int = subprocess.DEVNULL,
    stdout: int = subprocess.DEVNULL,
    stderr: int = subprocess.STDOUT,
) -> subprocess.Popen[bytes]:
    """Run this interpreter out of the terminal's reach. The caller sees to it that it is waited for."""
    return subprocess.Popen(
        # -P keeps the repository's own modules from taking the place of ours.
        [sys.executable, "-P", *arguments],
        cwd=folder,
        env=environ,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )
