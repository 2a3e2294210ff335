"""Fields that the cluster writes, and that are left over in definitions which were exported or generated."""

from collections.abc import Iterator

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, annotations_of, mapping_at
from moorage.manifest.fields import Field, items_at, without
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


def without_residue(definition: Definition) -> Definition:
    body = definition.body
    for field in residue(definition):
        body = without(body, field)
    return definition if body is definition.body else definition.with_body(body)
