"""A trace's private network. Its argument is a policy's `egress`, and its input names the trace."""

from __future__ import annotations

import json
import sys
from contextlib import closing
from pathlib import Path

from overtrace.overlayfs.network.server import Network
from overtrace.system import process


def main() -> None:
    with closing(Network(prepare_open_zone=sys.argv[1] == "open")) as network:
        if order := sys.stdin.buffer.read():
            folder, linger = json.loads(order)
            network.serve(Path(folder), linger, process.ready)


if __name__ == "__main__":
    process.run_as_daemon(main)
