"""The user's own values for keys of ConfigMaps."""

import json
from collections.abc import Mapping

from moorage.errors import InputError, did_you_mean
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref, mapping_at
from moorage.manifest.manifest import Manifest
from moorage.manifest.names import DATA_KEY
from moorage.manifest.shape import type_name
from moorage.manifest.wrappers import rewrapped, unwrapped

Config = Mapping[str, Mapping[str, str]]


def overridden(manifest: Manifest, config: Config, namespace: str) -> tuple[Manifest, list[str]]:
    """The manifest with these values, and a note for each. A name is `[NAMESPACE/]NAME`, and may omit `config-`."""
    objects = [unwrapped(definition) for definition in manifest.definitions]
    config_maps = {each.ref: each for each in objects if each.ref.group_kind == kinds.CONFIG_MAP}
    notes = []
    for name, values in config.items():
        ref = _meant(name, list(config_maps), namespace)
        if not isinstance(values, Mapping):
            raise InputError(f"config {name} is {type_name(values)}, not a mapping of keys to values")
        for key, value in values.items():
            config_maps[ref], before = _with_value(config_maps[ref], key, value)
            notes.append(f"config: {ref}: {key} = {json.dumps(value, ensure_ascii=False)} (was {before})")
    definitions = (rewrapped(each, lambda old: config_maps.get(old.ref, old)) for each in manifest.definitions)
    return manifest.with_definitions(definitions), notes


def _meant(wanted: str, known: list[Ref], default_namespace: str) -> Ref:
    namespace, _, name = wanted.rpartition("/")
    qualified = {ref: f"{ref.namespace or default_namespace}/{ref.name}" for ref in known}
    for spelling in name, f"config-{name}":
        found = [ref for ref in known if ref.name == spelling and namespace in ("", ref.namespace or default_namespace)]
        if len(found) > 1:
            choices = " or ".join(qualified[ref] for ref in found)
            raise InputError(f"config: several namespaces have a ConfigMap {spelling}; write {choices}")
        if found:
            return found[0]
    names = qualified.values() if namespace else [ref.name for ref in known]
    hint = did_you_mean(wanted, names) or did_you_mean(f"config-{wanted}", names)
    raise InputError(f"config: the definitions hold no ConfigMap {wanted}{hint}")


def _with_value(config_map: Definition, key: str, value: str) -> tuple[Definition, str]:
    """The changed ConfigMap, and a description of what the key held."""
    if not isinstance(key, str) or not DATA_KEY.allows(key):
        raise InputError(f"config: {key!r} cannot be a key of {config_map.ref}: {DATA_KEY}")
    if not isinstance(value, str):
        raise InputError(f"config: the value for {key} in {config_map.ref} is {type_name(value)}, not a string")
    data, binary = mapping_at(config_map.body, "data"), mapping_at(config_map.body, "binaryData")
    body = config_map.body | {"data": data | {key: value}}
    if key in binary:
        body["binaryData"] = {other: content for other, content in binary.items() if other != key}
        return config_map.with_body(body), "binary data"
    return config_map.with_body(body), json.dumps(data[key], ensure_ascii=False) if key in data else "not set"
