"""A platform's changes and then the user's, all made before the first write, and a note for each."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Origin
from moorage.manifest.manifest import Manifest
from moorage.manifest.paths import Field, show_field
from moorage.manifest.wrappers import unwrapped
from moorage.platforms.overrides import Config, overridden
from moorage.platforms.platform import Platform, Site, blaming

if TYPE_CHECKING:
    from moorage.kube.client import Client
    from moorage.kube.discovery import Discovery


async def configure(
    manifest: Manifest,
    *,
    platform: Platform | None,
    config: Config,
    client: "Client | None",
    namespace: str,
    grant_privilege: bool = False,
    discovery: "Discovery | None" = None,
) -> tuple[Manifest, tuple[str, ...]]:
    """The manifest as it is to be applied, and notes that say what changed."""
    notes: list[str] = []
    if platform:
        discovery = discovery or (await client.discover() if client else None)
        site = Site(client, discovery, manifest, namespace=namespace, grant_privilege=grant_privilege)
        with blaming(platform.name):
            adapted = await _adapted(platform, site)
        notes += (f"{platform.name}: {note}" for note in (*_changes(manifest, adapted), *site.notes))
        manifest = adapted
    if config:
        manifest, overrides = overridden(manifest, config, namespace)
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
