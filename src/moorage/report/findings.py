"""Lint's findings as text, JSON and SARIF."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from moorage.manifest.findings import Finding
from moorage.report.document import present
from moorage.report.lines import Line, labelled
from moorage.report.words import counted
from moorage.version import __version__

RULES = {
    "status": "A definition has a status",
    "server-metadata": "A definition has metadata that the cluster sets",
    "claim-template-status": "A claim template has a status",
    "duplicate": "An object is defined twice",
    "duplicate-env": "A container sets a variable twice",
    "duplicate-port": "A port and protocol appear twice",
    "invalid-name": "A name or namespace is not valid",
    "invalid-label": "A label or selector is not valid",
    "invalid-annotation": "An annotation is not valid",
    "invalid-data": "A ConfigMap's or Secret's data is not valid",
    "invalid-env": "A variable's value is not a string",
    "invalid-marker": "An annotation that steers the deployment is not valid",
    "invalid-object": "An item is not a Kubernetes object",
    "invalid-release": "The objects cannot be applied together",
    "removed-api": "Kubernetes no longer serves this API version",
    "deprecated-api": "This API version is deprecated",
    "unknown-api": "This kind or API version is not served",
    "unknown-field": "A field is not in the kind's schema",
    "wrong-type": "A field has the wrong type",
    "missing-field": "A required field is missing",
    "invalid-value": "A field's value is outside what its schema allows",
    "no-schema": "Some kinds have no schema to be checked against",
    "unreadable": "A part of the repository cannot be read",
    "not-decrypted": "An encrypted file was checked without its key",
    "undeclared-order": "A release needs another, and the repository does not say so",
    "destructive-rename": "A rename makes the controller uninstall a release or delete data",
    "missing-reference": "An object refers to one that the definitions lack",
}
_STYLES = {"error": "bold red", "warning": "yellow", "fixed": "green"}
# In a SARIF message, brackets make a link and braces a placeholder.
_SARIF_TEXT = str.maketrans({"[": r"\[", "]": r"\]", "{": "{{", "}": "}}"})


def _verdict(finding: Finding) -> str:
    return "fixed" if finding.fixed else finding.severity


def _sentence(finding: Finding) -> str:
    message = f"removed {finding.path}" if finding.fixed else finding.message
    return f"{str(finding.ref).rstrip()}: {message}" if finding.ref else message


def finding_lines(findings: Sequence[Finding]) -> Iterator[Line]:
    """A line for each finding, beginning with `file:line:` so that editors can jump to it."""
    for finding in findings:
        place = "".join(f"{part}:" for part in (finding.file, finding.line) if part)
        first, *rest = labelled((f"{_verdict(finding)}:", _STYLES[_verdict(finding)]), _sentence(finding))
        yield (f"{place} " if place else "", *first, (f" [{finding.rule}]", "dim"))
        yield from rest


def summary_line(findings: Sequence[Finding]) -> Line:
    counts = Counter(map(_verdict, findings))
    said = [counted(counts[verdict], verdict) for verdict in ("error", "warning") if counts[verdict]]
    said += [f"{counts['fixed']:,} fixed"] if counts["fixed"] else []
    fixable = sum(finding.fixable and not finding.fixed for finding in findings)
    return (", ".join(said) or "No problems found", f"; --fix removes {fixable:,}" if fixable else "")


def findings_document(findings: Sequence[Finding]) -> dict[str, Any]:
    counts = Counter(map(_verdict, findings))
    totals = {"errors": counts["error"], "warnings": counts["warning"], "fixed": counts["fixed"]}
    return totals | {"findings": [_entry(finding) for finding in findings]}


def _entry(finding: Finding) -> dict[str, Any]:
    ref = finding.ref
    return present(
        rule=finding.rule,
        severity=finding.severity,
        file=finding.file,
        line=finding.line,
        apiVersion=finding.api_version,
        **{"kind": ref.kind, "namespace": ref.namespace, "name": ref.name} if ref else {},
        path=finding.path,
        message=finding.message,
        fixable=finding.fixable,
        fixed=finding.fixed,
    )


def sarif_document(findings: Sequence[Finding]) -> dict[str, Any]:
    """SARIF 2.1.0, as code scanning takes it. What was fixed is no longer a result."""
    rules = [{"id": rule, "shortDescription": {"text": text}} for rule, text in RULES.items()]
    results = [
        {
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": {"text": _sentence(finding).translate(_SARIF_TEXT)},
            "locations": [{"physicalLocation": _location(finding)}] if finding.file else [],
        }
        for finding in findings
        if not finding.fixed
    ]
    driver = {"name": "moorage", "version": __version__, "rules": rules}
    return {"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": results}]}


def _location(finding: Finding) -> dict[str, Any]:
    path = Path(finding.file)
    if "://" in finding.file:
        uri = quote(finding.file, safe="%/:")
    elif path.is_relative_to(Path.cwd()):
        uri = quote(bytes(path.relative_to(Path.cwd())))
    else:
        uri = path.as_uri() if path.is_absolute() else quote(bytes(path))
    return {"artifactLocation": {"uri": uri}} | ({"region": {"startLine": finding.line}} if finding.line else {})
