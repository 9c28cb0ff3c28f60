"""Say what a sync had to leave behind, and the way on."""

from __future__ import annotations

import shlex

from overtrace.remote.errors import Invalid
from overtrace.remote.sync.report import GIT_PLACE, Finding, Report
from overtrace.remote.sync.secret_check import UNREADABLE, WITHDRAWN
from overtrace.store.errors import OvertraceError, Refused


def shortfall(name: str, synced: Report) -> OvertraceError | None:
    """Why a sync that reached the remote has not done everything."""
    if held := synced["held"]:
        traces = ", ".join(dict.fromkeys(each["trace"] for each in held))
        files = list(dict.fromkeys(each["path"] for each in held if each["path"] and each["place"] == "file"))
        ways = [f"remove it from history with `overtrace redact -- {shlex.join(files[:5])}`"] if files else []
        if any(each["place"] == GIT_PLACE for each in held):
            ways.append(
                "reword the commit in the trace, and drop its old copies with `overtrace sync --scrub`"
            )
        elif any(each["checkpoint"] and not each["path"] for each in held):
            ways.append("remove it from the text with `overtrace sync --scrub`")
        ways.append(f"if it is no secret, send it with `overtrace sync --allow {held[0]['id']}`")
        what = "what looks like a credential"
        if all(each["kind"] == WITHDRAWN for each in held):
            what = "what looks like redacted content"
        elif all(each["kind"].startswith(UNREADABLE) for each in held):
            what = "an archive that cannot be searched for secrets"
        return Refused(
            f"held back from {name}, for {what}: {traces}",
            "; or ".join(ways),
            lines=list(map(describe_finding, held)),
            paths=files,
            held=held,
        )
    if failed := synced["failed"]:
        return Invalid(
            f"could not sync with {name}: "
            + "; ".join(f"{each['trace']}: {each['message']}" for each in failed[:5]),
            "the rest has synced; `overtrace redact` removes a file, on the machine that made the trace",
        )
    if unsent := synced["unsent"]:
        return Refused(
            f"{name} is read-only for you, so this was not sent: {', '.join(unsent)}",
            "get write access, or add the remote with --read-only to receive only",
        )
    return None


def describe_finding(finding: Finding) -> str:
    where = f"the {finding['place']}" if finding["path"] is None else finding["path"]
    if finding["path"] and finding["place"] != "file":
        where = f"the {finding['place']} in {where}"
    checkpoint = f" of checkpoint {finding['checkpoint'][:10]}" if finding["checkpoint"] else ""
    return f"{finding['trace']}: {finding['kind']} in {where}{checkpoint} (id {finding['id']})"
