"""The one merge of settings. Defaults, an environment, a release, flags and an Install's spec are its layers."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

from moorage.sources.project.sources import Sources


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Lays each layer over those before it: lists add, mappings merge by key, and any other value replaces."""
    result: dict[str, Any] = reduce(_over, layers, {})
    return result


def sources_with(base: Sources, **given: Any) -> Sources:
    """Returns the sources with these keywords laid over them. Only `paths` replaces a list."""
    if not given:
        return base
    own = {key: getattr(base, key) for key in given.keys() - {"paths"}}
    written = base.written._replace(defaults=base.written.defaults - given.keys())
    return replace(base, written=written, **merged(own, given))


def _over(below: Any, above: Any) -> Any:
    if isinstance(below, Mapping) and isinstance(above, Mapping):
        return {**below, **{key: _over(below.get(key), value) for key, value in above.items()}}
    if isinstance(below, list | tuple) and isinstance(above, list | tuple):
        return (*below, *above)
    return above
