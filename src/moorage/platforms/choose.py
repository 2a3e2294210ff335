"""Finding the installed platforms, and the one that a cluster is."""

import asyncio
import pkgutil
from functools import cache
from importlib.metadata import entry_points

from moorage.errors import InputError, did_you_mean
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
