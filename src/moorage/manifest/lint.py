"""The checks that stop an apply before its first write."""

from collections.abc import Container, Iterable, Iterator

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, GroupKind
from moorage.manifest.findings import Fault
from moorage.manifest.markers import policy_of
from moorage.manifest.scope import custom_scopes
from moorage.manifest.validity import invalid_fields
from moorage.manifest.versions import removal

_MOST_LISTED = 20


def refuse_errors(definitions: Iterable[Definition]) -> None:
    """Raises one InputError that lists what is invalid in these normalised, expanded objects."""
    objects = [definition for definition in definitions if definition.ref.group != kinds.INSTRUCTIONS]
    custom_kinds = custom_scopes(objects)
    errors = [
        f"{definition!r}: {fault.found_in(definition).message}"
        for definition in objects
        for fault in faults(definition, custom_kinds=custom_kinds)
        if fault.severity == "error"
    ]
    if len(errors) > 1:
        more = [f"and {len(errors) - _MOST_LISTED} more"] if len(errors) > _MOST_LISTED else []
        raise InputError("\n  ".join([f"the definitions have {len(errors)} errors:", *errors[:_MOST_LISTED], *more]))
    if errors:
        raise InputError(errors[0])


def faults(definition: Definition, *, custom_kinds: Container[GroupKind], is_template: bool = False) -> list[Fault]:
    """What the server would refuse in one object; failing that, what is wrong with its markers."""
    found = list(invalid_fields(definition, custom_kinds=custom_kinds, is_template=is_template))
    if not any(fault.rule == "invalid-annotation" for fault in found):
        found += _bad_markers(definition)
    return found


def _bad_markers(definition: Definition) -> Iterator[Fault]:
    try:
        policy_of(definition.body)
    except InputError as error:
        yield Fault("invalid-marker", (), str(error))


def replacement(api_version: str, kind: str) -> str | None:
    """What to use instead, if Kubernetes has removed this version of the kind."""
    removed = removal(api_version, kind)
    return removed.replacement if removed else None
