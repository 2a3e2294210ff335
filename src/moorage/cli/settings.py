"""From flags and moorage.yaml to the library's arguments. Flags win."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import moorage
from moorage.cli.options import Access, Part, Project, Source

PROJECT_FILE = Path("moorage.yaml")


class Settings:
    """`options` holds the keyword arguments that these groups of flags stand for, and no others."""

    def __init__(self, *groups: object) -> None:
        by_type: dict[type, Any] = {type(group): group for group in groups}
        self._project = _read(by_type.pop(Project).project) if Project in by_type else None
        self._source: Source | None = by_type.pop(Source, None)
        self.paths = (self._source and self._source.paths) or []  # as given with -f
        self.options: dict[str, Any] = {}
        for group in by_type.values():
            for key, value in _keywords(group).items():
                if (value := _merge(self._project and getattr(self._project, key, None), value)) is not None:
                    self.options[key] = value
        if self.options.get("fail_after") == 0:
            self.options["fail_after"] = None

    def name(self, given: str | None, *, default: str | None = None) -> str:
        if name := given or (self._project and self._project.name) or default:
            return name
        raise moorage.InputError("name the release, on the command line or in moorage.yaml")

    def sources(self, *more: str) -> moorage.Sources:
        paths = [*self.paths, *more]
        if not paths and not self._project:
            raise moorage.InputError("no sources: give -f with a file, a folder or a URL, or write a moorage.yaml")
        base = self._project.sources if self._project else moorage.Sources(())
        merged = {key: _merge(getattr(base, key), value) for key, value in _keywords(self._source).items()}
        merged["paths"] = paths or base.paths
        return replace(base, **merged)


def pairs(flag: str, given: Iterable[str]) -> dict[str, str]:
    split = [text.partition("=") for text in given]
    if not all(key and equals for key, equals, _ in split):
        raise moorage.InputError(f"{flag} takes KEY=VALUE")  # what was given may be a password
    return {key: value for key, _, value in split}


def _read(named: Path | None) -> moorage.Project | None:
    return moorage.read_project(named or PROJECT_FILE) if named or PROJECT_FILE.exists() else None


def _keywords(group: object) -> dict[str, Any]:
    match group:
        case Access(namespace, kubeconfig, context, user, groups):
            return {"namespace": namespace, "cluster": moorage.Cluster(kubeconfig, context, user, tuple(groups or ()))}
        case Part(targets, selector):
            return {"only": _only(targets, selector)}
    return {
        key: _PARSERS[key](f"--{key.replace('_', '-')}", value) if key in _PARSERS and value is not None else value
        for key, value in vars(group).items()
    }


def _merge(written: Any, given: Any) -> Any:
    """A flag replaces a single value, and adds to a list or a mapping."""
    if written is None or given is None:
        return written if given is None else given
    if isinstance(given, dict):
        return {key: _merge(written.get(key), given.get(key)) for key in {**written, **given}}
    return [*written, *given] if isinstance(given, list) else given


def _only(targets: list[str] | None, selector: str | None) -> Callable[[dict[str, Any]], bool] | None:
    by_name = moorage.predicates.targets(*targets) if targets else None
    by_label = None if selector is None else moorage.predicates.selector(selector)
    return by_name & by_label if by_name and by_label else by_name or by_label


def _duration(flag: str, text: str) -> float:
    try:
        return moorage.parse_duration(text)
    except moorage.InputError as error:
        raise moorage.InputError(f"{flag}: {error}") from None


def _config(flag: str, given: list[str]) -> dict[str, dict[str, str]]:
    config: dict[str, dict[str, str]] = {}
    for text in given:
        place, equals, value = text.partition("=")
        name, _, key = place.rpartition("/")
        if not (name and key and equals):
            raise moorage.InputError(f"{flag} takes CONFIGMAP/KEY=VALUE, such as settings/log-level=debug")
        config.setdefault(name, {})[key] = value
    return config


_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "timeout": _duration,
    "stable_for": _duration,
    "fail_after": lambda flag, text: 0 if text == "off" else _duration(flag, text),
    "config": _config,
    "health_rules": lambda _, path: tuple(moorage.read_health_rules(path)),
    **dict.fromkeys(("ext_str", "ext_code", "tla_str", "tla_code"), pairs),
}
