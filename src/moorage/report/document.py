"""Results as JSON. Fields that don't apply are left out."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from moorage.engine.results import Change, Outcome, ProjectResult, Result
from moorage.manifest.definition import Json
from moorage.manifest.shape import INVISIBLE
from moorage.messages import as_message


def to_json(value: Any, *, indent: int = 2) -> str:
    """One document, ending in a newline. With no indent it is one line. A Message is written as its text."""
    text = msgspec.json.format(msgspec.json.encode(value, enc_hook=str), indent=indent).decode()
    return INVISIBLE.sub(lambda found: json.dumps(found[0])[1:-1], text) + "\n"


def result_document(result: Result | ProjectResult) -> Json:
    if isinstance(result, ProjectResult):
        about = present(env=result.env, interrupted=result.interrupted, **warnings_document(result.warnings))
        releases = [
            {"context": each.context, "server": each.server, "ok": each.ok} | result_document(each)
            for each in result.releases
        ]
        return {"ok": result.ok, **about, "releases": releases}
    with_changes = result.command in ("plan", "status")
    document = present(
        release=result.release,
        releaseName=result.release_name != result.release and result.release_name,
        namespace=result.namespace,
        pruned=result.pruned,
        base=result.base,
        controller=result.controller and present(**result.controller._asdict()),
        incomplete=result.incomplete,
        revision=result.revision,
        rolledBackTo=result.rolled_back_to,
        interrupted=result.interrupted,
        error=result.error,
        notes=result.notes,
        chartNotes=result.chart_notes,
        **warnings_document(result.warnings),
    )
    return document | {"objects": [_object(outcome, with_changes) for outcome in result.objects]}


def present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}


def warnings_document(warnings: Sequence[str]) -> Json:
    details = [{"code": each.code, "message": each, **each.fields} for each in map(as_message, warnings)]
    return {"warnings": warnings, "warningDetails": details}


def _object(outcome: Outcome, with_changes: bool) -> Json:
    return present(
        apiVersion=outcome.api_version,
        kind=outcome.ref.kind,
        namespace=outcome.ref.namespace,
        name=outcome.ref.name,
        action=outcome.action,
        state=outcome.state,
        reason=outcome.reason,
        details=outcome.details,
        notes=outcome.notes,
        hook=outcome.hook,
        temporary=outcome.temporary,
        changes=with_changes and [_change(change) for change in outcome.changes],
    )


def _change(change: Change) -> Json:
    values = {"path": change.path, "before": change.before, "after": change.after, "manager": change.manager or None}
    return {key: value for key, value in values.items() if value is not None}
