"""The ResourceList that kustomize and kpt exchange with a function."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from moorage.errors import InputError
from moorage.manifest.definition import Json, Origin, annotations_of, dig
from moorage.manifest.findings import Finding
from moorage.manifest.paths import Field, without
from moorage.sources.fix import without_fields
from moorage.sources.yaml_reader import read_documents
from moorage.sources.yaml_writer import to_yaml

_NAME = "<stdin>"


def read_resource_list(text: str) -> Json:
    values = [document.value for document in read_documents(text, _NAME)]
    if len(values) != 1 or dig(values[0], "kind") != "ResourceList":
        raise InputError("expected one ResourceList, as kustomize and kpt send; for plain objects, use lint")
    if not all(isinstance(values[0].get(key), list | None) for key in ("items", "results")):
        raise InputError("a ResourceList's items and results must be lists")
    resource_list: Json = values[0]
    return resource_list


def origin_of(item: Json) -> Origin:
    return Origin(_recorded(item, "path"))


def _recorded(item: Json, what: str) -> str:
    notes = annotations_of(item)
    return str(notes.get(f"internal.config.kubernetes.io/{what}") or notes.get(f"config.kubernetes.io/{what}") or "")


def result_of(finding: Finding, item: Json | None) -> Json:
    result: Json = {
        "message": f"removed {finding.path}" if finding.fixed else finding.message,
        "severity": "info" if finding.fixed else finding.severity,
        "tags": {"rule": finding.rule},
    }
    if ref := finding.ref:
        result["resourceRef"] = {"apiVersion": finding.api_version, "kind": ref.kind, "name": ref.name}
        result["resourceRef"] |= {"namespace": ref.namespace} if ref.namespace else {}
    if finding.field:
        result["field"] = {"path": finding.path}
    if finding.file:
        index = _recorded(item or {}, "index")
        result["file"] = {"path": finding.file, "index": int(index[:9]) if index.isdecimal() else 0}
    return result


def reply(text: str, resource_list: Json, removed: Sequence[Field], results: Iterable[Json]) -> str:
    """The list less those fields, and with the results. Comments and spellings survive wherever the text allows."""
    expected = without(resource_list, removed)
    edited = without_fields(text, lambda _: removed)
    if results := list(results):
        expected = expected | {"results": [*(resource_list.get("results") or ()), *results]}
        edited += ("" if edited.endswith("\n") else "\n") + to_yaml([{"results": expected["results"]}])
    with suppress(InputError):
        if "results" not in resource_list and read_resource_list(edited) == expected:
            return edited
    return to_yaml([expected])
