"""The fields that a definition has dropped. An apply removes one only if no other manager has it."""

from collections.abc import Iterator, Sequence

from moorage.engine.ssa.fieldsets import Field, at, extras, field_of, holds, union, without
from moorage.engine.ssa.managers import applied_by, fields_of, is_controller, is_restorer, others
from moorage.manifest import kinds, products
from moorage.manifest.definition import Json, Ref, dig, mapping_at

_SHARED_MAPS = ("f:metadata", "f:labels", "f:annotations")  # each key of these is a field in its own right
_ACCOUNT_FIELDS = ("serviceAccountName", "serviceAccount")  # the server copies one to the other; the first wins


def defined(live: Json, earlier: Sequence[Json]) -> Json:
    """The fields that the release has set: those in our entry, and those that an edit or a restore took out of it."""
    theirs = without(fields_of(*others(live)), ("f:status",))
    once_ours = (without(theirs, *extras(live, body, theirs)) for body in earlier)
    return union(fields_of(applied_by(live)), *once_ours)


def dropped(live: Json, body: Json, fields: Json) -> Iterator[Field]:
    """The given fields that the body lacks. A block counts as one field, unless others manage a part of it."""
    anyone, edited = fields_of(*others(live)), fields_of(*(e for e in others(live) if not is_restorer(e)))

    def parts(field: Field) -> Iterator[Field]:
        is_list = any(key[:2] in ("k:", "v:") for key in at(anyone, field))
        is_shared = is_list or len(field) == 1 or field[-1] in _SHARED_MAPS
        if field[-1][:2] == "f:" and at(anyone if is_shared else edited, field):
            for key in sorted(at(fields, field).keys() - {"."}):
                yield from parts((*field, key))
        else:
            yield field

    for field in extras(live, body, without(fields, ("f:status",))):
        yield from parts(field)


def to_seize(live: Json, body: Json, fields: Json) -> Iterator[Field]:
    """The fields to take from other managers, so that an apply removes what the definition has dropped."""
    theirs = fields_of(*others(live))
    yield from (field for field in dropped(live, body, fields) if holds(theirs, field) and not keepers(live, field))
    if (template := kinds.POD_TEMPLATES.get(Ref.of(live).group_kind)) is not None:
        old, new = (mapping_at(each, *template, "spec") for each in (live, body))
        aliases = {name: field_of((*template, "spec", name)) for name in _ACCOUNT_FIELDS}
        is_defined = any(name in new or holds(fields, field) for name, field in aliases.items())
        if is_defined and _service_account(old) != _service_account(new) and not new.get(_ACCOUNT_FIELDS[0]):
            stale = [field for name, field in aliases.items() if name not in new]
            if not any(keepers(live, field) for field in stale):
                yield from stale


def keepers(live: Json, field: Field) -> list[str]:
    """The controllers that manage the field, except those that only add terms to our selector."""
    names = (e["manager"] for e in others(live) if holds(fields_of(e), field) and not is_restorer(e))
    return [name for name in names if is_controller(name) and name not in products.ADDED_NAMESPACE_TERMS]


def stays_headless(live: Json, body: Json, fields: Json) -> bool:
    """Whether the body drops `clusterIP: None`, which the server keeps as it would keep a real address."""
    spec = mapping_at(body, "spec")
    was_asked = any(holds(fields, ("f:spec", key)) for key in ("f:clusterIP", "f:clusterIPs"))
    is_asked = spec.get("clusterIP") or spec.get("clusterIPs") or spec.get("type") == "ExternalName"
    is_headless = Ref.of(live).group_kind == kinds.SERVICE and dig(live, "spec", "clusterIP") == "None"
    return is_headless and was_asked and not is_asked


def _service_account(pod: Json) -> str:
    return next(filter(None, map(pod.get, _ACCOUNT_FIELDS)), "default")
