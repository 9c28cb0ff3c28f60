"""What the network saw while one run lasted."""

from __future__ import annotations

from .policy import Policy, Refusal, Report
from .ports import Port

# Of each kind. A port scan must not fill the memory or the screen.
_MOST_ENTRIES = 1000


class Activity:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.previews: dict[int, str] = {}
        self.problems: list[str] = []
        self._reached: set[str] = set()
        self._refused: dict[str, str] = {}

    def reached(self, target: str) -> None:
        if len(self._reached) < _MOST_ENTRIES:
            self._reached.add(target)

    def refused(self, target: str, option: str) -> None:
        if len(self._refused) < _MOST_ENTRIES:
            self._refused[target] = option

    def problem(self, text: str) -> None:
        if text not in self.problems and len(self.problems) < _MOST_ENTRIES:
            self.problems.append(text)

    def report(self) -> Report:
        # A script that waits for the trace's own server is refused until that is up.
        served = {f"--host-port {port}" for port in self.previews}
        refused = [Refusal(target=t, option=o) for t, o in list(self._refused.items()) if o not in served]
        return {
            "network": self.policy.egress,
            "ports": [Port(port=port, url=url) for port, url in self.previews.items()],
            "reached": sorted(self._reached),
            "refused": refused,
            "problems": list(self.problems),
        }
