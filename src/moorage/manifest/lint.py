"""The checks of definitions: those that stop an apply before its first write, and lint's whole list."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from moorage.errors import InputError
from moorage.manifest import kinds, products
from moorage.manifest.definition import Definition, DefinitionError, GroupKind, Ref
from moorage.manifest.findings import Fault, Finding
from moorage.manifest.markers import is_local, policy_of
from moorage.manifest.normalise import normalised, residue, shadowed_variables
from moorage.manifest.ordering import hook_marker, odd_hook_markers
from moorage.manifest.references import made_secret, references
from moorage.manifest.scope import custom_scopes, is_namespaced_offline, placed
from moorage.manifest.shape import unwrapped, wrapped_in
from moorage.manifest.validity import invalid_fields
from moorage.manifest.versions import version_faults

# Judges an object by its API: its version at least. It is told whether the object may be a flow's template.
ApiCheck = Callable[[Definition, bool], Iterable[Fault]]

_MOST_LISTED = 20
# What every cluster or namespace has from the start.
_BUILT_IN_NAMES = {
    kinds.SERVICE_ACCOUNT: ("default",),
    kinds.CONFIG_MAP: ("kube-root-ca.crt",),
    kinds.CLUSTER_ROLE: ("admin", "cluster-admin", "edit", "view"),
    kinds.PRIORITY_CLASS: ("system-cluster-critical", "system-node-critical"),
    (kinds.RBAC, "Role"): ("extension-apiserver-authentication-reader",),
}


class Defined(NamedTuple):
    """What a release or a whole project defines, as far as the checks of one object ask."""

    custom_kinds: Container[GroupKind]
    is_namespaced: Callable[[GroupKind], bool]
    namespaces: dict[Ref, set[str]]  # as `namespaces_by_name` gives them

    @classmethod
    def by(cls, homes: Sequence[tuple[str, Sequence[Definition]]]) -> "Defined":
        """Takes each release's namespace, and its objects as written."""
        objects = [(home, unwrapped(each)) for home, written in homes for each in written]
        crds = [each for _, each in objects if each.ref.group_kind == kinds.CRD]
        is_namespaced = is_namespaced_offline(crds)
        homed = [placed(each, home, is_namespaced) for home, each in objects]
        return cls(custom_scopes(crds), is_namespaced, namespaces_by_name(homed))


def refuse_errors(definitions: Iterable[Definition]) -> None:
    """Raises one InputError that lists what is invalid in these normalised, expanded objects."""
    objects = [definition for definition in definitions if definition.ref.group != kinds.INSTRUCTIONS]
    custom_kinds = custom_scopes(objects)
    faults = [(each, fault) for each in objects for fault in _refusals(each, custom_kinds) if fault.severity == "error"]
    errors = [f"{definition!r}: {fault.found_in(definition).message}" for definition, fault in faults]
    if len(errors) > 1:
        more = [f"and {len(errors) - _MOST_LISTED} more"] if len(errors) > _MOST_LISTED else []
        errors = [f"the definitions have {len(errors)} errors:", *errors[:_MOST_LISTED], *more]
    if errors:
        raise DefinitionError("\n  ".join(errors), faults[0][0])


def by_version(minor: int | None) -> ApiCheck:
    return lambda definition, _: version_faults(definition.body["apiVersion"], definition.ref.kind, minor)


def review(
    written: Sequence[Definition],
    check_api: ApiCheck,
    *,
    namespace: str = "",
    is_whole: bool = True,
    defined: Defined | None = None,
) -> list[Finding]:
    """Every finding on objects as written, in input order. Unless they are the whole release, none is missing.

    `defined` is given if they are one of a project's releases.
    """
    objects = [unwrapped(definition) for definition in written]
    custom_kinds, is_namespaced, present = defined or Defined.by([(namespace, written)])
    homed = [placed(each, namespace, is_namespaced) for each in objects]
    has_flows = not is_whole or any(each.ref.group_kind == kinds.FLOW for each in objects)
    firsts: dict[tuple[Ref, str], Definition] = {}
    findings = []
    for definition, each, home in zip(written, objects, homed, strict=True):
        found: list[Fault] = []
        if home.ref.name and (first := firsts.setdefault((home.ref, hook_marker(home.annotations)), home)) is not home:
            found.append(_duplicate(first, home))
        if each.ref.group != kinds.INSTRUCTIONS and not is_local(each.body):
            found += _refusals(each, custom_kinds, is_template=has_flows)
            found += (*_api_faults(each, check_api(each, has_flows), found), *_repeated_variables(each))
            found += (Fault("invalid-marker", (), oddity, "warning") for oddity in odd_hook_markers(each.annotations))
            found += _missing_references(home, present) if is_whole else ()
        if inner := wrapped_in(definition):
            found = [fault._replace(field=(inner.key, *fault.field)) for fault in found]
        findings += [fault.found_in(definition) for fault in (*_residue(definition), *found)]
    return findings


def _refusals(definition: Definition, custom_kinds: Container[GroupKind], *, is_template: bool = False) -> list[Fault]:
    """What the server would refuse in one object; failing that, what is wrong with its markers."""
    found = list(invalid_fields(definition, custom_kinds=custom_kinds, is_template=is_template))
    if not any(fault.rule == "invalid-annotation" for fault in found):
        try:
            policy_of(definition.body)
        except InputError as error:
            found.append(Fault("invalid-marker", (), str(error)))
    return found


def _residue(definition: Definition) -> Iterator[Fault]:
    for field in residue(definition):
        if field[-1] != "status":
            yield Fault("server-metadata", field, "is set by the cluster, not by a definition", fixable=True)
        else:
            rule = "claim-template-status" if "volumeClaimTemplates" in field else "status"
            yield Fault(rule, field, "is written by controllers, not by a definition", fixable=True)


def _duplicate(first: Definition, again: Definition) -> Fault:
    where = f" in {first.origin}" if first.origin.file else ""
    if normalised(first, warn=str).body == normalised(again, warn=str).body:
        return Fault("duplicate", (), f"is already defined{where}, identically", "warning")
    return Fault("duplicate", (), f"is already defined{where}, differently; keep one of them")


def _api_faults(definition: Definition, faults: Iterable[Fault], known: Sequence[Fault]) -> list[Fault]:
    """Less what another rule has said of the same field. What is only waited for is never sent, and needs no spec."""
    said = {each.field for each in known if each.field and each.severity == "error"}
    faults = [each for each in faults if each.field not in said]
    with suppress(InputError):
        if faults and policy_of(definition.body).external:
            return [each for each in faults if each.rule.endswith("-api")]
    return faults


def _repeated_variables(definition: Definition) -> Iterator[Fault]:
    for field, container in kinds.containers(definition):
        for entry, name in shadowed_variables(container):
            yield Fault("duplicate-env", (*field, *entry), f"sets {name}, which a later entry overrides", "warning")


def namespaces_by_name(definitions: Sequence[Definition]) -> dict[Ref, set[str]]:
    """The namespaces in which each kind and name is defined, or will be made."""
    namespaces: dict[Ref, set[str]] = {}
    for definition in definitions:
        made = [made_secret(definition)] if definition.ref.group_kind in products.SECRET_MAKERS else []
        for each in definition.ref, *made:
            namespaces.setdefault(each._replace(namespace=""), set()).add(each.namespace)
    return namespaces


def _missing_references(definition: Definition, present: dict[Ref, set[str]]) -> Iterator[Fault]:
    needed = {each.target: None for each in references(definition) if not each.optional}
    for target in needed:
        if target.name in _BUILT_IN_NAMES.get(target.group_kind, ()) or target.name.startswith("system:"):
            continue
        homes = present.get(target._replace(namespace=""), set())
        # An object that names no namespace could end up in any.
        if "$" not in target.name and not (homes & {"", target.namespace} if target.namespace else homes):
            yield Fault("missing-reference", (), f"needs {target}, which the definitions lack", "warning")
