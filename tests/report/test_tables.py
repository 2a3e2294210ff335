from pathlib import Path

from moorage import Change, State
from moorage.messages import Message
from moorage.report.pins import lock_lines
from moorage.report.tables import status_lines
from moorage.sources.fetch.remote import Pin
from moorage.sources.pins.lock import LockResult
from tests.report.results import outcome, result, text


def test_status_puts_what_is_not_ready_last_and_names_a_drifted_field_once():
    drifted = outcome(
        "web",
        State.WAITING_FOR_UPGRADE,
        reason=Message("differs in spec.replicas (set by kubectl)", "differs"),
        changes=(Change("spec.replicas", 5, 2, "kubectl"),),
    )
    status = result(drifted, outcome("silent", State.UNREPORTED), outcome("db"), command="status")
    assert text(status_lines(status)).splitlines()[:5] == [
        "✓ Ready              Deployment shop/db",
        "! Unreported         Deployment shop/silent",
        "~ WaitingForUpgrade  Deployment shop/web",
        "    ~ spec.replicas: 5 (set by kubectl) → 2",
        "",
    ]


def test_a_lock_lists_the_pins_that_changed():
    old, new = (Pin("chart", "oci://example.com/web", wanted="^1", version=each) for each in ("1.0.0", "1.1.0"))
    gone = Pin("git", "https://example.com/a.git", commit="0123456789abcdef")
    assert text(lock_lines(LockResult(Path("moorage.lock"), (new,), ((old, new), (gone, None))))).splitlines() == [
        "~ oci://example.com/web at ^1  1.0.0 → 1.1.0",
        "- https://example.com/a.git  0123456789ab",
        "✓ moorage.lock pins 1 remote source",
    ]
