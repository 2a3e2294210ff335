"""The one form in which a definition is compared, recorded and sent."""

from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterator

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, annotations_of, mapping_at
from moorage.manifest.ordering import odd_hook_markers
from moorage.manifest.paths import Field, items_at, value_at, with_value, without
from moorage.manifest.shape import wrapped_in
from moorage.messages import Message

_SERVER_SET_METADATA = frozenset(
    {"creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "generation"}
    | {"managedFields", "resourceVersion", "selfLink", "uid"}
)
_RECORDED_ANNOTATIONS = (kinds.LAST_APPLIED, "deployment.kubernetes.io/revision")


def normalised(definition: Definition, warn: Callable[[Message], object]) -> Definition:
    """The definition in normal form; itself if it already is. Invalid values are left for lint to name."""
    if any(residue(definition)):
        definition = definition.with_body(without(definition.body, removals(definition)))
    definition = _without_empty_metadata(definition)
    for oddity in odd_hook_markers(definition.annotations):
        warn(Message(f"{definition!r}: {oddity}", "invalid-marker", object=definition.ref))
    if inner := wrapped_in(definition):
        return definition.with_body(definition.body | {inner.key: normalised(inner.definition, warn).body})
    if "stringData" in definition.body and definition.ref.group_kind == kinds.SECRET:
        return definition.with_body(_with_encoded_strings(definition.body))
    return _without_shadowed_variables(definition, warn)


def residue(definition: Definition) -> Iterator[Field]:
    """What the cluster writes and an export keeps: each `status` and piece of server-set metadata, in templates too."""
    body = definition.body
    if "status" in body:
        yield ("status",)
    yield from (("metadata", key) for key in body["metadata"] if key in _SERVER_SET_METADATA)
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
                (*field, "metadata", key) for key in mapping_at(claim, "metadata") if key in _SERVER_SET_METADATA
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


def _without_empty_metadata(definition: Definition) -> Definition:
    written = definition.body["metadata"]
    metadata = {key: value for key, value in written.items() if value is not None}
    for key in "labels", "annotations":
        if isinstance(pairs := metadata.get(key), dict) and (not pairs or None in pairs.values()):
            metadata[key] = {name: value for name, value in pairs.items() if value is not None}
            if not metadata[key]:
                del metadata[key]
    return definition if metadata == written else definition.with_body(definition.body | {"metadata": metadata})


def _with_encoded_strings(secret: Json) -> Json:
    """The server never stores `stringData`, so it could not tell that a key was removed from there."""
    strings, data = secret["stringData"] or {}, secret.get("data") or {}
    if not isinstance(strings, dict) or not isinstance(data, dict):
        return secret
    if not all(isinstance(value, str | None) for value in strings.values()):
        return secret
    data = data | {key: b64encode(value.encode()).decode() for key, value in strings.items() if value is not None}
    return {key: value for key, value in secret.items() if key != "stringData"} | ({"data": data} if data else {})


def shadowed_variables(container: Json) -> Iterator[tuple[Field, str]]:
    """The field and name of each `env` entry whose name comes again later."""
    named = [(field, name) for field, entry in items_at(container, "env") if isinstance(name := entry.get("name"), str)]
    last = {name: field for field, name in named}
    return ((field, name) for field, name in named if last[name] != field)


def _without_shadowed_variables(definition: Definition, warn: Callable[[Message], object]) -> Definition:
    """The kubelet lets the last one win, and server-side apply refuses the repeat."""
    for field, container in kinds.containers(definition):
        if "env" in container and (shadowed := dict(shadowed_variables(container))):
            kept = [entry for index, entry in enumerate(container["env"]) if ("env", index) not in shadowed]
            definition = definition.with_body(with_value(definition.body, (*field, "env"), kept))
            for name in dict.fromkeys(shadowed.values()):
                text = f"{definition!r}: container {container.get('name')} sets {name} more than once; the last is kept"
                warn(Message(text, "duplicate-env", object=definition.ref, variable=name))
    return definition
