"""Predicting a write of Argo CD or Flux: it is moorage's apply, if the controller's fields were moorage's."""

from contextlib import suppress

import msgspec

from moorage.engine.ssa.defaults import as_the_server_stores
from moorage.engine.ssa.fieldsets import extras, union, without
from moorage.engine.ssa.ignored import without_placeholders
from moorage.engine.ssa.managers import MANAGER, applied_by, entries, fields_of
from moorage.engine.ssa.ownership import Ownership
from moorage.engine.ssa.predict import predicted, with_servers_values
from moorage.engine.ssa.request import Desired
from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.crds import drop_nulls
from moorage.manifest.definition import Json, annotations_of, labels_of
from moorage.manifest.gitops import Controller
from moorage.manifest.manifest import Manifest
from moorage.manifest.paths import show_path, with_value
from moorage.release.applyset import PART_OF


def predicted_for(kind: type[Controller], desired: Desired, live: Json, written: Json | None, is_listed: bool) -> Json:
    """The object once a controller of that kind has applied the definition.

    `written` is the definition in Helm's record. An object that `is_listed` in the inventory keeps its marks.
    """
    if written := written or last_applied(kind, live):
        written = drop_nulls(without_placeholders(desired.definition.with_body(written)), None)
    marks = map(show_path, kind.marks if is_listed else ())
    desired = msgspec.structs.replace(desired, ignored=(*desired.ignored, *marks), earlier=(written or {},))
    seen = as_ours(kind, live, written)
    after = predicted(desired, _with_fields_of(kind.takes_over(live), seen), Ownership.OWNED, "")
    after = with_value(after, ("metadata", "labels", PART_OF), labels_of(live).get(PART_OF))
    if not labels_of(after):
        after = with_value(after, ("metadata", "labels"), None)
    return as_the_server_stores(seen, with_servers_values(seen, after, written), written)


def last_applied(kind: type[Controller], live: Json) -> Json | None:
    """The definition that a client-side apply has left in the object, unless the controller applies server-side."""
    if (text := annotations_of(live).get(kinds.LAST_APPLIED)) and not applied_by(live, kind.manager):
        with suppress(msgspec.DecodeError, InputError):
            return Manifest([msgspec.json.decode(text, type=dict)]).definitions[0].body
    return None


def as_ours(kind: type[Controller], live: Json, written: Json | None = None) -> Json:
    """The object with the controller's fields under moorage's name.

    An update manages the server's defaults too, so of its fields only those count that were `written`.
    """
    own = [each for each in entries(live) if each.get("manager") == kind.manager and not each.get("subresource")]
    updated = fields_of(*(each for each in own if each.get("operation") != "Apply"))
    fields = union(fields_of(applied_by(live, kind.manager)), without(updated, *extras(live, written or {}, updated)))
    others = (each for each in entries(live) if each not in own)
    kept = [each | {"manager": f"earlier {MANAGER}"} if each is applied_by(live) else each for each in others]
    return _managed(live, kept, fields)


def _with_fields_of(prefixes: tuple[str, ...], live: Json) -> Json:
    taken = [e for e in entries(live) if e.get("manager", "").startswith(prefixes) and not e.get("subresource")]
    kept = [each for each in entries(live) if each not in taken and each is not applied_by(live)]
    return _managed(live, kept, fields_of(applied_by(live), *taken)) if taken else live


def _managed(live: Json, others: list[Json], fields: Json) -> Json:
    ours = {"manager": MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"], "fieldsV1": fields}
    return live | {"metadata": live["metadata"] | {"managedFields": [*others, ours]}}
