"""Who wrote when, by the API server's audit log."""

import json
from collections import defaultdict

from moorage.sandbox.launch import AUDIT_LOG
from tests.invariants import Request
from tests.releases import WRITES


class Audit:
    """Reads each line once, since the log of a long soak is hundreds of megabytes."""

    def __init__(self, sandbox):
        self._path, self._offset = sandbox.kubeconfig.with_name(AUDIT_LOG), 0
        self._entries = defaultdict(list)

    def entries(self, user):
        """The real writes of all who were impersonated by that user."""
        if self._path.exists():
            with self._path.open("rb") as log:
                log.seek(self._offset)
                whole = log.read().rpartition(b"\n")[0]
            self._offset += len(whole)
            for line in whole.splitlines():
                if b'"impersonatedUser"' in line and b"dryRun" not in line and b"selfsubject" not in line:
                    entry = json.loads(line)
                    if entry["verb"] in WRITES:
                        self._entries[entry["user"]["username"]].append(entry)
        return self._entries[user]


def as_request(entry):
    """None for a vain try for the lock."""
    actor, code = entry["impersonatedUser"]["username"], entry.get("responseStatus", {}).get("code", 0)
    received = entry["requestReceivedTimestamp"]
    if entry["objectRef"]["resource"] != "leases":
        return Request(received, actor, f"{entry['verb']} {entry['requestURI'].partition('?')[0]} {code}")
    if code not in (200, 201):
        return None
    if entry["verb"] == "delete":
        return Request(entry["stageTimestamp"], actor, "unlock")
    return Request(received, actor, "lock")
