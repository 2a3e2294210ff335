"""From flags and moorage.yaml to the library's arguments. Flags win."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import moorage
from moorage import report
from moorage.cli.options import SOURCE, Group

PROJECT_FILE = Path("moorage.yaml")

Command = Callable[..., None]


def takes(*groups: Group) -> Callable[[Command], Command]:
    """Put these groups' flags in the place of a command's `settings`. Typer itself only knows flat signatures."""
    shared = {
        name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for group in groups
        for name, annotation in group.items()
    }

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**values: Any) -> None:
            command(settings=Settings({name: values.pop(name) for name in shared}), **values)

        own = inspect.signature(command, eval_str=True).parameters.values()
        flat = [flag for each in own for flag in (shared.values() if each.name == "settings" else [each])]
        flat.sort(key=lambda flag: flag.name in ("project", "keep_revisions"))  # the help has them after its own
        call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in flat}
        return call

    return decorate


class Settings:
    """`options` holds the keyword arguments that the given flags stand for, and no others."""

    def __init__(self, flags: dict[str, Any]) -> None:
        self._project = _read(flags.pop("project")) if "project" in flags else None
        self._source = {key: flags.pop(key) for key in SOURCE if key in flags}
        self.paths: list[str] = self._source.pop("paths", None) or []  # as given with -f
        if "kubeconfig" in flags:
            user, groups = flags.pop("impersonate", None), tuple(flags.pop("impersonate_groups", None) or ())
            flags["cluster"] = moorage.Cluster(flags.pop("kubeconfig"), flags.pop("context"), user, groups)
        if "targets" in flags:
            flags["only"] = _only(flags.pop("targets"), flags.pop("selector"))
        self.options = _over(self._project, flags)
        if self.options.get("fail_after") == 0:
            self.options["fail_after"] = None

    @property
    def reads_stdin(self) -> bool:
        assigned = ",".join(self._source.get("set_file") or ())
        return "-" in (*self.paths, *(self._source.get("values") or ())) or "=-," in f"{assigned},"

    def name(self, given: str | None, *, default: str | None = None) -> str:
        if name := given or (self._project and self._project.name) or default:
            return name
        raise moorage.InputError("name the release, on the command line or in moorage.yaml")

    def sources(self, *more: str) -> moorage.Sources:
        paths = [*self.paths, *more]
        if not paths and not self._project:
            raise moorage.InputError("no sources: give -f with a file, a folder or a URL, or write a moorage.yaml")
        base = self._project.sources if self._project else moorage.Sources(())
        report.lines.say_if_slow("Reading the sources…")
        return replace(base, paths=paths or base.paths, **_over(base, self._source))


def pairs(flag: str, given: Iterable[str]) -> dict[str, str]:
    split = [text.partition("=") for text in given]
    if not all(key and equals for key, equals, _ in split):
        raise moorage.InputError(f"{flag} takes KEY=VALUE")  # what was given may be a password
    return {key: value for key, _, value in split}


def _read(named: Path | None) -> moorage.Project | None:
    return moorage.read_project(named or PROJECT_FILE) if named or PROJECT_FILE.exists() else None


def _over(written: object, flags: dict[str, Any]) -> dict[str, Any]:
    """Each flag parsed and laid over the attribute of its name, leaving out what neither of them gives."""
    merged = {}
    for key, given in flags.items():
        if key in _PARSERS and given is not None:
            given = _PARSERS[key](f"--{key.replace('_', '-')}", given)
        if (value := _merge(getattr(written, key, None), given)) is not None:
            merged[key] = value
    return merged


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
    "health_rules": lambda _, path: moorage.read_health_rules(path),
    **dict.fromkeys(("ext_str", "ext_code", "tla_str", "tla_code"), pairs),
}
