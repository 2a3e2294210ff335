"""The releases of all builds as the sections of one project file."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Any

from moorage.manifest.definition import Json
from moorage.sources.helmfile.release import Translation
from moorage.sources.helmfile.sharing import Sharing
from moorage.sources.project.schema import APPLYING
from moorage.sources.project.sources import OptionalFile

Environments = Mapping[str, Sequence[Translation]]

_DEFAULTS = {"createNamespace": False, "wait": True, "onFailure": "continue", "adopt": False, "skipCrds": False}
_VARIABLE = re.compile(r"(?!(env|context)$)[A-Za-z_][\w.-]*", re.ASCII)
_SHORT = 3  # a shorter value of an environment turns up in other text by chance


def environments_of(builds: Environments) -> Environments:
    """A build is an environment. If its releases name several contexts, or the build has no name, each context is."""
    environments: dict[str, list[Translation]] = defaultdict(list)
    for env, releases in builds.items():
        contexts = {each.context for each in releases}
        for each in releases:
            is_by_context = len(contexts) > 1 or (each.context and not env)
            name = "-".join(filter(None, (env, each.context or "default"))) if is_by_context else env
            environments[name].append(each)
    return environments


def name_releases(environments: Environments) -> None:
    """Gives each release a name that is its own within an environment, and the same in all of them."""
    pairs = [(each.helmfile.env, each) for releases in environments.values() for each in releases]
    spellings: dict[str, set[str]] = defaultdict(set)
    for env, each in pairs:
        spellings[_without(env, each.name)].add(each.name)
    for env, each in pairs:
        if len(spellings[stem := _without(env, each.name)]) > 1 and stem not in spellings[stem]:
            each.name = stem
    uses = [Counter(each.name for each in releases) for releases in environments.values()]
    repeated = {name for each in uses for name, number in each.items() if number > 1}
    single = {each.name for _, each in pairs} - repeated
    for releases in environments.values():
        taken, deployed = set(single), set()
        for each in sorted(releases, key=lambda each: not each.is_enabled):
            if each.name in repeated:
                stem = f"{each.name}-{_without(each.helmfile.env, each.namespace or 'default')}"[:58].rstrip("-.")
                each.name = next(name for name in chain([stem], (f"{stem}-{n}" for n in count(2))) if name not in taken)
                taken.add(each.name)
            if each.name != each.release.name:
                each.settings = {"releaseName": each.release.name, **each.settings}
            if each.is_enabled and (each.namespace, each.release.name) in deployed:
                each.settings["enabled"] = False
                each.notes.append(f"disabled, since another is named {each.release.name} in the same namespace")
            deployed.add((each.namespace, each.release.name))


def _without(env: str, name: str) -> str:
    """Turns shop-prod, and prod-shop, into shop."""
    return re.sub(rf"-{re.escape(env)}(?=-|$)|^{re.escape(env)}-", "", name) if env else name


def sections(environments: Environments, read: Callable[[str], Any]) -> dict[str, Json | list[Json]]:
    """`read` parses a values file, since the order of values matters only where they set the same keys."""
    sharing = Sharing({env: dict(_candidates(releases)) for env, releases in environments.items()}, read)
    taken = {env: _take_defaults([each.settings for each in releases]) for env, releases in environments.items()}
    defaults, own_defaults = sharing.split("defaults", taken)
    by_name: dict[str, dict[str, Json]] = defaultdict(dict)
    for env, releases in environments.items():
        for each in releases:
            by_name[each.name][env] = each.settings
    listed, overrides = [], {env: dict[str, Json]() for env in environments}
    for name, settings in by_name.items():
        shared, own = sharing.split(name, settings)
        if len(settings) * 2 < len(environments):
            shared["enabled"] = False
            own = {env: {**each, "enabled": settings[env].get("enabled", True)} for env, each in own.items()}
        listed.append({"name": name, **shared})
        for env in environments:
            if override := own.get(env, {"enabled": False} if shared.get("enabled", True) else {}):
                overrides[env][name] = override
    described = {
        env: _present(
            contexts=list(filter(None, [releases[0].context])),
            vars=sharing.variables_in([defaults, listed], env),
            defaults=own_defaults[env],
            releases={name: _written(each) for name, each in overrides[env].items()},
        )
        for env, releases in environments.items()
        if env
    }
    return _present(defaults=defaults, releases=list(map(_written, listed)), environments=described)


def _present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}


def _written(settings: Json) -> Json:
    """A project takes a mapping of just `path` and `optional` for a file, so values of those two keys are parted."""
    values: list[Any] = []
    for entry in settings.get("values", ()):
        if isinstance(entry, OptionalFile):
            values.append({"path": entry.path, "optional": True})
        elif isinstance(entry, dict) and entry.keys() == {"path", "optional"}:
            values += ({key: value} for key, value in entry.items())
        else:
            values.append(entry)
    return settings | _present(values=values)


def _candidates(releases: Sequence[Translation]) -> Iterator[tuple[str, str]]:
    """Yields the texts among the environment's values in helmfile, which templates may have put anywhere."""
    helmfiles = dict.fromkeys(each.helmfile for each in releases)
    pending: list[tuple[str, Any]] = [("", each.state.renderedvalues) for each in helmfiles]
    for name, value in pending:
        if isinstance(value, dict):
            pending += ((f"{name}.{key}" if name else key, item) for key, item in value.items())
        elif isinstance(value, str) and len(value) >= _SHORT and _VARIABLE.fullmatch(name):
            yield name, value


def _take_defaults(releases: list[Json]) -> Json:
    """Takes out of the releases each option's commonest value, what repeats moorage's default, and common labels."""
    defaults: Json = {}
    for key in (*APPLYING, "skipCrds"):
        values = [each.pop(key, _DEFAULTS.get(key)) for each in releases]
        common = None if None in values else Counter(values).most_common(1)[0][0]
        if common != _DEFAULTS.get(key):
            defaults[key] = common
        for each, value in zip(releases, values, strict=True):
            if value != common:
                each[key] = value
    if releases[1:] and (labels := set.intersection(*(set(each.get("labels", {}).items()) for each in releases))):
        defaults["labels"] = dict(labels)
        for each in releases:
            each["labels"] = dict(each["labels"].items() - labels)
    return defaults
