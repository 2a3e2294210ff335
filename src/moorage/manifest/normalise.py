"""The one form in which a definition is compared, recorded and sent."""

from base64 import b64encode
from collections.abc import Callable, Iterator

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json
from moorage.manifest.paths import Field, items_at, with_value
from moorage.manifest.residue import without_residue
from moorage.manifest.wrappers import wrapped_in


def normalised(definition: Definition, warn: Callable[[str], object]) -> Definition:
    """The definition in normal form; itself if it already is. Invalid values are left for lint to name."""
    definition = _without_empty_metadata(without_residue(definition))
    if inner := wrapped_in(definition):
        return definition.with_body(definition.body | {inner.key: normalised(inner.definition, warn).body})
    if "stringData" in definition.body and definition.ref.group_kind == kinds.SECRET:
        return definition.with_body(_with_encoded_strings(definition.body))
    return _without_shadowed_variables(definition, warn)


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


def _without_shadowed_variables(definition: Definition, warn: Callable[[str], object]) -> Definition:
    """The kubelet lets the last one win, and server-side apply refuses the repeat."""
    for field, container in kinds.containers(definition):
        if "env" in container and (shadowed := dict(shadowed_variables(container))):
            kept = [entry for index, entry in enumerate(container["env"]) if ("env", index) not in shadowed]
            definition = definition.with_body(with_value(definition.body, (*field, "env"), kept))
            for name in dict.fromkeys(shadowed.values()):
                warn(f"{definition!r}: container {container.get('name')} sets {name} more than once; the last is kept")
    return definition
