"""Which schema an object answers to, and what is wrong if its release of Kubernetes has none."""

from collections.abc import Iterable, Iterator
from typing import Any

from moorage.errors import InputError, did_you_mean
from moorage.manifest import kinds
from moorage.manifest.crds import defaulted, defined_kind, drop_nulls, has_nulls, schema_of, served_versions
from moorage.manifest.definition import Definition, Json, mappings_at
from moorage.manifest.findings import NO_SCHEMA, Fault
from moorage.manifest.normalise import residue
from moorage.manifest.paths import Field, value_at, without
from moorage.manifest.shape import unwrapped
from moorage.manifest.versions import version_faults
from moorage.schemas.custom import resource_schema
from moorage.schemas.published import published, releases
from moorage.schemas.validator import faults

_API_VERSION = ("apiVersion",)


def _chosen(minor: int | None) -> int:
    """The one that was asked for, or else the newest that has schemas."""
    newest = max(releases())
    if minor is not None and minor > newest:
        raise InputError(
            f"there are no schemas for Kubernetes 1.{minor}: the newest are for 1.{newest}; "
            "name that version, or upgrade the package kubernetes-validate"
        )
    return newest if minor is None else minor


class Schemas:
    """Those of one release of Kubernetes, and of the CRDs among `known`. Of two CRDs for a kind, the last counts."""

    def __init__(self, minor: int | None, known: Iterable[Definition]) -> None:
        self._minor = _chosen(minor)
        self._nearest = min(each for each in releases() if each >= self._minor)
        self._built_in = published(self._nearest)
        crds = (each for each in map(unwrapped, known) if each.ref.group_kind == kinds.CRD and each.version == "v1")
        self._crds = {defined_kind(each.body): each.body for each in crds if mappings_at(each.body, "spec", "versions")}
        self._custom: dict[tuple[str, str], Json] = {}

    def faults(self, definition: Definition, is_template: bool) -> Iterator[Fault]:
        """Yield the definition's faults against its schema, and those of its API version."""
        api_version, kind = definition.body["apiVersion"], definition.ref.kind
        if crd := self._crds.get(definition.ref.group_kind):
            yield from self._against_crd(definition, crd, is_template)
            return
        yield from (listed := list(version_faults(api_version, kind, self._minor)))
        if any(each.severity == "error" for each in listed):
            return
        if schema := self._built_in.schema(api_version, kind):
            if not listed:
                yield from self._leaving(api_version, kind)
            yield from _against(definition, schema, None, is_template)
        elif not _is_built_in(definition.ref.group) or (self._minor < self._nearest and not _is_stable(api_version)):
            yield Fault(NO_SCHEMA, (), "has no schema", "warning")
        else:
            yield self._absent(api_version, kind)

    def _against_crd(self, definition: Definition, crd: Json, is_template: bool) -> Iterator[Fault]:
        api_version, version = definition.body["apiVersion"], definition.version
        if version not in (served := served_versions(crd)):
            others = ", ".join(map(str, served)) or "no version"
            yield Fault("unknown-api", _API_VERSION, f"{api_version} is not served; its CRD serves {others}")
            return
        if any(each.get("name") == version and each.get("deprecated") for each in mappings_at(crd, "spec", "versions")):
            yield Fault("deprecated-api", _API_VERSION, f"{api_version} is deprecated by its CRD", "warning")
        written, key = schema_of(crd, version), (api_version, definition.ref.kind)
        if key not in self._custom:
            self._custom[key] = resource_schema(written, self._built_in.metadata)
        yield from _against(definition, self._custom[key], written, is_template)

    def _leaving(self, api_version: str, kind: str) -> Iterator[Fault]:
        if not _is_stable(api_version):  # a stable API stays, and each release takes time to read
            last = max(_having(api_version, kind))
            if last < max(releases()):
                complaint = f"{api_version} is removed in Kubernetes 1.{last + 1}{_instead(kind, last + 1)}"
                yield Fault("deprecated-api", _API_VERSION, complaint, "warning")

    def _absent(self, api_version: str, kind: str) -> Fault:
        having, instead = _having(api_version, kind), _instead(kind, self._nearest)
        if later := [each for each in having if each > self._minor]:
            complaint = f"{api_version} has no {kind} before Kubernetes 1.{later[0]}{instead}"
            return Fault("unknown-api", _API_VERSION, complaint)
        if having:
            complaint = f"{api_version} was removed in Kubernetes 1.{having[-1] + 1}{instead}"
            return Fault("removed-api", _API_VERSION, complaint)
        if instead:
            return Fault("unknown-api", _API_VERSION, f"{api_version} has no {kind}{instead}")
        near = did_you_mean(kind, (known for version, known in self._built_in.kinds if version == api_version))
        return Fault("unknown-api", ("kind",), f"{kind} is not in {api_version}{near}")


def _is_built_in(group: str) -> bool:
    return group in kinds.BUILT_IN_GROUPS or "." not in group  # a CRD's group needs a dot


def _is_stable(api_version: str) -> bool:
    return "alpha" not in api_version and "beta" not in api_version


def _having(api_version: str, kind: str) -> list[int]:
    return [minor for minor in releases() if (api_version, kind) in published(minor).kinds]


def _instead(kind: str, minor: int) -> str:
    versions = [version for version, known in published(minor).kinds if known == kind]
    stable = list(filter(_is_stable, versions))
    return f"; Kubernetes 1.{minor} has it in {' and '.join(stable or versions)}" if versions else ""


def _against(definition: Definition, schema: Json, of_crd: Json | None, is_template: bool) -> Iterator[Fault]:
    """The object is judged as an apply would send it."""
    written = without(definition.body, residue(definition))
    sent = drop_nulls(written, of_crd) if has_nulls(written) else written
    for fault in faults(defaulted(sent, of_crd or {}), schema, is_template=is_template):
        yield fault._replace(field=tuple(_as_written(fault.field, written, sent)))


def _as_written(field: Field, written: Any, sent: Any) -> Iterator[str | int]:
    """An item's position counts the nulls that were dropped before it."""
    for step in field:
        inner = value_at(sent, (step,))
        if isinstance(step, int) and isinstance(sent, list) and len(written) != len(sent):
            step = [index for index, item in enumerate(written) if item is not None][step]
        written, sent = value_at(written, (step,)), inner
        yield step
