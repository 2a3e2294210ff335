from moorage import Change, State
from moorage.report.tables import status_lines
from tests.report.results import outcome, result, text


def test_status_puts_what_is_not_ready_last_and_names_a_drifted_field_once():
    drifted = outcome(
        "web",
        State.WAITING_FOR_UPGRADE,
        reason="differs in spec.replicas (set by kubectl)",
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
