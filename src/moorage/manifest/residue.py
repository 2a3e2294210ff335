"""Fields that the cluster writes, and that are left over in definitions which were exported or generated."""

from collections import Counter
from collections.abc import Iterator

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, annotations_of, mapping_at
from moorage.manifest.paths import Field, items_at, value_at, without
from moorage.manifest.secrets import LAST_APPLIED
from moorage.manifest.wrappers import wrapped_in

SERVER_SET_METADATA = frozenset(
    {"creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "generation"}
    | {"managedFields", "resourceVersion", "selfLink", "uid"}
)
_RECORDED_ANNOTATIONS = (LAST_APPLIED, "deployment.kubernetes.io/revision")


def residue(definition: Definition) -> Iterator[Field]:
    """Every `status` and piece of server-set metadata: the object's own, and its templates'."""
    body = definition.body
    if "status" in body:
        yield ("status",)
    yield from (("metadata", key) for key in body["metadata"] if key in SERVER_SET_METADATA)
    if annotations := annotations_of(body):
        yield from (("metadata", "annotations", key) for key in _RECORDED_ANNOTATIONS if key in annotations)
    if template := kinds.POD_TEMPLATES.get(definition.ref.group_kind):
        # Every second step on the way to the pods is a template: a CronJob has its Job's too.
        for path in (template[:end] for end in range(2, len(template) + 1, 2)):
            if "creationTimestamp" in mapping_at(body, *path, "metadata"):
                yield (*path, "metadata", "creationTimestamp")
    if definition.ref.kind == "StatefulSet":
        for field, claim in items_at(body, "spec", "volumeClaimTemplates"):
            if "status" in claim:
                yield (*field, "status")
            yield from (
                (*field, "metadata", key) for key in mapping_at(claim, "metadata") if key in SERVER_SET_METADATA
            )
    if inner := wrapped_in(definition):
        yield from ((inner.key, *field) for field in residue(inner.definition))


def removals(definition: Definition) -> list[Field]:
    """The residue; but where it is all that a template's metadata or the annotations hold, that whole mapping."""
    fields = list(residue(definition))
    counts = Counter(field[:-1] for field in fields)
    emptied = [
        parent
        for parent, count in counts.items()
        if parent[1:] and isinstance(parent[-1], str) and len(value_at(definition.body, parent)) == count
    ]
    return [*emptied, *(field for field in fields if field[:-1] not in emptied)]


def without_residue(definition: Definition) -> Definition:
    if not any(residue(definition)):
        return definition
    return definition.with_body(without(definition.body, removals(definition)))
