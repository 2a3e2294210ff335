"""Saying once what a release has in common in several environments."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from moorage.manifest.definition import Json
from moorage.sources.project.sources import OptionalFile
from moorage.sources.project.write import Template

ByEnv = Mapping[str, Any]
Keys = tuple[str, ...]

_DIFFERENT: Any = object()


class Sharing:
    """Splits a release's settings into those of all environments and each one's own, and collects the variables."""

    def __init__(self, candidates: Mapping[str, Mapping[str, str]], read: Callable[[str], Any]) -> None:
        """`candidates` holds each environment's texts that may become variables. `read` parses a values file."""
        self._read = read
        self._known = {env: {"env": env, **own} for env, own in candidates.items()}
        self._added: dict[str, Json] = {env: {} for env in candidates}

    def split(self, name: str, settings: Mapping[str, Json]) -> tuple[Json, dict[str, Json]]:
        """Returns the shared settings, and by environment those that give the original ones when laid over them."""
        shared: Json = {}
        own: dict[str, Json] = {env: {} for env in settings}
        for key in dict.fromkeys(key for each in settings.values() for key in each):
            values = {env: each[key] for env, each in settings.items() if key in each}
            common, rest = self._split(name, key, values) if len(values) == len(settings) else (_DIFFERENT, values)
            if common not in (_DIFFERENT, [], {}):
                shared[key] = common
            for env, value in rest.items():
                if value not in ([], {}):
                    own[env][key] = value
        return shared, own

    def variables_in(self, value: Any, env: str) -> Json:
        """Returns the environment's values of the variables that shared settings refer to."""
        names = set(_variables_in(value)) - {"env"}
        return {name: text for name, text in self._known[env].items() if name in names} | self._added[env]

    def _split(self, name: str, key: str, values: ByEnv) -> tuple[Any, ByEnv]:
        if (same := self._unified(values)) is not _DIFFERENT:
            return same, {}
        if key == "sources":
            return self._split_source(name, {env: sources[0] for env, sources in values.items()})
        if key == "values":
            return self._split_values(values)
        if key == "labels":
            return self._split_mapping(values, ())
        if not isinstance(next(iter(values.values())), list):
            return _DIFFERENT, values
        start = []  # an environment can only add to the end of a list
        for items in zip(*values.values(), strict=False):
            if (same := self._unified(dict(zip(values, items, strict=True)))) is _DIFFERENT:
                break
            start.append(same)
        return start, {env: items[len(start) :] for env, items in values.items()}

    def _split_values(self, lists: Mapping[str, Sequence[Any]]) -> tuple[list[Any], ByEnv]:
        """An environment's own values come last, so a shared one that came later must not set the same keys."""
        shared, own = [], {env: list[Any]() for env in lists}
        for entries in self._aligned(lists):
            earlier = [self._keys_set_by(entry) for each in own.values() for entry in each]
            taken = {keys for each in earlier for keys in each}
            rest = entries
            if len(entries) == len(lists) and all(isinstance(each, dict) for each in entries.values()):
                common, rest = self._split_mapping(entries, (), taken)
                shared.append(common)
            elif len(entries) == len(lists) and (same := self._unified(entries)) is not _DIFFERENT:
                keys = (each for entry in entries.values() for each in self._keys_set_by(entry))
                if not any(_overlaps(each, taken) for each in keys):
                    shared.append(same)
                    continue
            for env in filter(rest.get, rest):
                own[env].append(rest[env])
        return list(filter(None, shared)), own

    def _aligned(self, lists: Mapping[str, Sequence[Any]]) -> Iterator[ByEnv]:
        """Yields every entry, in order, together with the most similar one of each other environment."""
        (first, entries), *others = lists.items()
        left = {env: list(each) for env, each in others}
        for entry in entries:
            group = {first: entry}
            for env, later in left.items():
                scores = [self._similarity({first: entry, env: each}) for each in later]
                if any(scores):
                    place = scores.index(max(scores))
                    yield from ({env: skipped} for skipped in later[:place])
                    group[env], later[:] = later[place], later[place + 1 :]
            yield group
        yield from ({env: entry} for env, later in left.items() for entry in later)

    def _similarity(self, entries: ByEnv) -> int:
        if all(isinstance(each, dict) for each in entries.values()):
            return len(set.intersection(*(set(_leaves(each)) for each in entries.values())))
        return int(self._unified(entries) is not _DIFFERENT)

    def _keys_set_by(self, entry: Any) -> list[Keys]:
        """A file that cannot be read may set anything, which the empty path stands for."""
        content = entry if isinstance(entry, dict) else self._read(str(getattr(entry, "path", entry)))
        return list(_leaves(content)) if content != {} else []

    def _split_mapping(self, mappings: ByEnv, at: Keys, taken: Collection[Keys] = ()) -> tuple[Json, ByEnv]:
        shared: Json = {}
        own: dict[str, Json] = {env: {} for env in mappings}
        for key in dict.fromkeys(key for each in mappings.values() for key in each):
            rest = {env: each[key] for env, each in mappings.items() if key in each}
            if len(rest) == len(mappings) and all(each and isinstance(each, dict) for each in rest.values()):
                common, parts = self._split_mapping(rest, (*at, key), taken)
                rest = {env: part for env, part in parts.items() if part}
                if common:
                    shared[key] = common
            elif len(rest) == len(mappings):
                same = self._unified(rest)
                if same is not _DIFFERENT and not _overlaps((*at, key), taken):
                    shared[key], rest = same, {}
            for env, value in rest.items():
                own[env][key] = value
        return shared, own

    def _split_source(self, release: str, sources: ByEnv) -> tuple[Any, ByEnv]:
        """An environment cannot override a part of a source, so each text that differs gets a variable of its own."""
        first = next(iter(sources.values()))
        if not (isinstance(first, dict) and all(_shape(each) == _shape(first) for each in sources.values())):
            return _DIFFERENT, {env: [each] for env, each in sources.items()}
        shared = {key: self._unified({env: each[key] for env, each in sources.items()}) for key in first}
        for key in [key for key, value in shared.items() if value is _DIFFERENT]:
            shared[key] = Template(f"${{{key}.{release}}}")
            for env, source in sources.items():
                self._added[env][f"{key}.{release}"] = source[key]
        return [shared], {}

    def _unified(self, values: ByEnv) -> Any:
        """Returns one value that gives each environment's, with variables if need be."""
        first, *others = values.values()
        if any(_shape(each) != _shape(first) for each in others):
            return _DIFFERENT
        if isinstance(first, OptionalFile):
            path = self._unified({env: each.path for env, each in values.items()})
            return path if path is _DIFFERENT else OptionalFile(path)
        if isinstance(first, dict | list):
            keys = list(first if isinstance(first, dict) else range(len(first)))
            items = [self._unified({env: each[key] for env, each in values.items()}) for key in keys]
            if any(each is _DIFFERENT for each in items):
                return _DIFFERENT
            return dict(zip(keys, items, strict=True)) if isinstance(first, dict) else items
        if all(each == first for each in others):
            return first
        return self._template(values) if isinstance(first, str) else _DIFFERENT

    def _template(self, texts: Mapping[str, str]) -> Any:
        """Tries each variable that all the texts hold, and then all of those together."""
        if any("$" in text for text in texts.values()):  # next to a variable, it could be taken for an escape
            return _DIFFERENT
        known = self._known
        names = [name for name in known[min(texts)] if all(known[e].get(name, "$") in texts[e] for e in texts)]
        for chosen in (*([name] for name in names), names):
            found = {_with_variables(text, {known[env][name]: name for name in chosen}) for env, text in texts.items()}
            if len(found) == 1:
                return Template(found.pop())
        return _DIFFERENT


def _shape(value: Any) -> tuple[type, object]:
    return type(value), value.keys() if isinstance(value, dict) else len(value) if isinstance(value, list) else None


def _with_variables(text: str, names: Mapping[str, str]) -> str:
    """Replaces each of these texts, where it is not part of a longer word, with its variable."""
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    return re.sub(rf"(?<![^\W_])({choices})(?![^\W_])", lambda found: f"${{{names[found[0]]}}}", text)


def _variables_in(value: Any) -> Iterator[str]:
    if isinstance(value, OptionalFile):
        value = value.path
    if isinstance(value, Template):
        yield from re.findall(r"\$\{(.+?)\}", value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _variables_in(item)


def _leaves(value: Any, at: Keys = ()) -> Iterator[Keys]:
    if value and isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*at, key))
    else:
        yield at


def _overlaps(keys: Keys, taken: Collection[Keys]) -> bool:
    return any(each[: len(keys)] == keys[: len(each)] for each in taken)
