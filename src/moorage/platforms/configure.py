"""Finding a cluster's platform; then its changes and the user's, all made before the first write, with a note each."""

import asyncio
import json
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from moorage.errors import InputError, did_you_mean
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Origin, Ref, mapping_at
from moorage.manifest.manifest import Manifest
from moorage.manifest.names import DATA_KEY
from moorage.manifest.paths import Field, show_field
from moorage.manifest.shape import rewrapped, type_name, unwrapped
from moorage.messages import Message
from moorage.platforms import shipped
from moorage.platforms.platform import Platform, Site, blaming

ENTRY_POINTS = "moorage.platforms"


async def choose(choice: str | None, site: Site | None) -> Platform | None:
    """The platform of that name; for "auto" or None, the first that recognises the cluster; for "none", None."""
    if choice and choice != "auto":
        return None if choice == "none" else _load(choice.lower())
    if site is None:
        return None
    platforms = [_load(name) for name in installed()]
    detected = await asyncio.gather(*(_detect(platform, site) for platform in platforms))
    return next((platform for platform, found in zip(platforms, detected, strict=True) if found), None)


Config = Mapping[str, Mapping[str, str]]


async def configure(site: Site, platform: Platform | None, config: Config) -> tuple[Manifest, tuple[str, ...]]:
    """The site's manifest as it is to be applied, and notes that say what changed."""
    manifest, notes = site.manifest, list[str]()
    if platform:
        with blaming(platform.name):
            adapted = await _adapted(platform, site)
        notes += (
            Message(f"{platform.name}: {note}", "platform", platform=platform.name)
            for note in (*_changes(manifest, adapted), *site.notes)
        )
        manifest = adapted
    if config:
        manifest, overrides = _overridden(manifest, config, site.namespace)
        notes += overrides
    return manifest, tuple(dict.fromkeys(notes))


async def _adapted(platform: Platform, site: Site) -> Manifest:
    if platform.transforms:
        site.manifest = site.manifest.transform(*await platform.transforms(site))
    origin = Origin(f"platform {platform.name}")
    added = [
        Definition.of(each.body, origin).with_metadata(annotations=each.annotations | {"moorage.dev/phase": phase})
        for phase, hook in (("pre", platform.pre_install), ("post", platform.post_install))
        if hook
        for each in Manifest(await hook(site)).definitions
    ]
    return site.manifest + Manifest(added) if added else site.manifest


@cache
def installed() -> dict[str, str]:
    """Each platform's name and `module:attribute`. Other packages' come first, and replace ours of the same name."""
    found = dict(sorted((entry.name.lower(), entry.value) for entry in entry_points(group=ENTRY_POINTS)))
    for module in pkgutil.iter_modules(shipped.__path__):
        found.setdefault(module.name, f"{shipped.__name__}.{module.name}:platform")
    return found


def _load(name: str) -> Platform:
    if name not in installed():
        choices = ["auto", "none", *installed()]
        hint = did_you_mean(name, choices) or f"; choose from {', '.join(choices)}"
        raise InputError(f"there is no platform {name!r}{hint}")
    with blaming(name):
        platform = pkgutil.resolve_name(installed()[name])
        if not isinstance(platform, Platform):
            raise TypeError(f"{installed()[name]} is not a moorage.Platform")
    return platform


async def _detect(platform: Platform, site: Site) -> bool:
    with blaming(platform.name):
        return await platform.detect(site)


def _changes(before: Manifest, after: Manifest) -> Iterator[str]:
    """Comparing the two spares each platform from reporting, and shows also what it would not have mentioned."""
    if after is before:
        return
    old = {each.ref: each.body for each in map(unwrapped, before.definitions)}
    for each in map(unwrapped, after.definitions):
        if each.ref not in old:
            yield f"adds {each.ref}"
        elif each.ref.name:
            for field, was, now in _differences(old[each.ref], each.body, ()):
                values = "changed" if each.ref.group_kind == kinds.SECRET else f"= {_shown(now)} (was {_shown(was)})"
                yield f"{each.ref}: {show_field(field)} {values}"


def _differences(old: Any, new: Any, field: Field) -> Iterator[tuple[Field, Any, Any]]:
    if old == new:
        return
    if isinstance(old, dict | None) and isinstance(new, dict) and (old or field == ("data",)):
        for key in (old or {}) | new:
            yield from _differences((old or {}).get(key), new.get(key), (*field, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, item in enumerate(new):
            yield from _differences(old[index] if index < len(old) else None, item, (*field, index))
    else:
        yield field, old, new


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def _overridden(manifest: Manifest, config: Config, namespace: str) -> tuple[Manifest, list[Message]]:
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
            notes.append(
                Message(f"config: {ref}: {key} = {_shown(value)} (was {before})", "config", object=ref, key=key)
            )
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
