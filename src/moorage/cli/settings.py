"""From flags and moorage.yaml to the library's arguments. Flags win."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any

import moorage
from moorage import report
from moorage.cli.options import SOURCE, Group
from moorage.cli.project_file import PROJECT_FILE, ProjectFile
from moorage.cli.session import warn
from moorage.errors import did_you_mean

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
        flat.sort(key=lambda flag: flag.name == "keep_revisions")  # the help has it after the command's own
        call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in flat}
        return call

    return decorate


class Settings:
    """`options` holds the keyword arguments that the given flags stand for, and no others.

    What the file says of a release lies under them once the command is known to be about that one release: from the
    start for the form with one release, and after `release` for a project. After `project`, the library adds it.
    """

    def __init__(self, flags: dict[str, Any]) -> None:
        self._source = {key: flags.pop(key) for key in SOURCE if key in flags}
        self.paths: list[str] = self._source.pop("paths", None) or []  # as given with -f
        context = flags.pop("context", None)
        if "kubeconfig" in flags:
            user, groups = flags.pop("impersonate", None), tuple(flags.pop("impersonate_groups", None) or ())
            flags["cluster"] = moorage.Cluster(flags.pop("kubeconfig"), context, user, groups)
        if "targets" in flags:
            flags["only"] = _only(flags.pop("targets"), flags.pop("selector"))
        here = PROJECT_FILE if "project" in flags and PROJECT_FILE.exists() else None
        cluster = flags.get("cluster") or (moorage.Cluster(context=context) if context else None)
        self.file = ProjectFile(flags.pop("project", None) or here, flags.pop("env", None), cluster)
        if context and "cluster" not in flags and not self.file.names:
            raise moorage.InputError(
                "--context picks one of a project's clusters, but there is no project here; leave it out"
            )
        self._flags = _parsed(flags)
        self._lay_over(self.file.single)

    @property
    def reads_stdin(self) -> bool:
        assigned = ",".join(self._source.get("set_file") or ())
        return "-" in (*self.paths, *(self._source.get("values") or ())) or "=-," in f"{assigned},"

    @property
    def has_source_flags(self) -> bool:
        return bool(self.paths) or any(value is not None for value in self._source.values())

    def name(self, given: str | None, *, default: str | None = None) -> str:
        written = self._release.name if self._release else ""
        if given and given != written and not self.paths and did_you_mean(given, [written]):
            warn([f"{self.file.path} calls the release {written}, and {given} is another release"])
        if name := given or written or default:
            return name
        where = f" or in {self.file.path}" if self.file.path else ", or run this in a folder that has a moorage.yaml"
        raise moorage.InputError(f"name the release on the command line{where}")

    def sources(self) -> moorage.Sources:
        if not (self.paths or self._release):
            raise moorage.InputError("no sources: give -f with a file, a folder or a URL, or write a moorage.yaml")
        if self._release and not (self._release.enabled or self.paths):
            raise moorage.InputError(f"{self._release.origin}: the release is not enabled; enable it there first")
        report.lines.say_if_slow("Reading the sources…")
        return self._sources_over(self._release.sources if self._release else moorage.Sources(()))

    def project(self, name: str | None) -> moorage.Project | None:
        """The project with that release selected, or None if the command is about a release outside any."""
        if self._is_standalone(name):
            return None
        report.lines.say_if_slow("Reading the releases…")
        return self.select(self.file.read(), name)

    def select(self, project: moorage.Project, name: str | None) -> moorage.Project:
        """With the flags laid over that release."""
        from msgspec import structs

        if name == "":  # as from a shell variable that is not set; it must not mean every release
            raise moorage.InputError("NAME is empty; leave it out to act on the whole project")
        if self.has_source_flags:
            if not name:
                raise moorage.InputError(
                    f"{project.path} is a project, so -f, --values, --set and the like need the NAME of the release "
                    "that they are for; for a release outside the project, give -f and a NAME that is not in the file"
                )
            self.file.check_name(name)

        def changed(release: moorage.ProjectRelease) -> moorage.ProjectRelease:
            namespace = self._flags.get("namespace") or release.namespace
            return structs.replace(release, sources=self._sources_over(release.sources), namespace=namespace)

        releases = tuple(changed(each) if each.name == name else each for each in project.releases)
        return structs.replace(project, releases=releases, selected=name)

    def release(self, given: str | None, *, writes: bool = False) -> str:
        """The name for a command on one release and one cluster. A project gives it its cluster and options."""
        if self._is_standalone(given):
            return self.name(given)
        if not given:
            names = report.words.some(self.file.names)
            raise moorage.InputError(f"name one of the releases of {self.file.path}: {names}")
        if self.file.near(given) and not self._flags.get("namespace"):  # with -n, it may be one that left the file
            self.file.check_name(given)
        if writes:
            self.file.require_env()
        release = next((each for each in self.on_one_cluster().releases if each.name == given), None)
        if release and writes and not release.enabled:
            raise moorage.InputError(f"{release.origin}: release {given} is not enabled, so it can only be deleted")
        self._lay_over(release)
        return given

    def on_one_cluster(self) -> moorage.Project:
        """The project, whose one context the options now name."""
        project = self.file.read()
        first, *others = (context for stage in project.stages for context in stage)
        if others:
            contexts = report.words.some([first, *others], 10)
            raise moorage.InputError(f"{project.env} has several clusters; give --context with one of {contexts}")
        if first:
            self.options["cluster"] = self._flags["cluster"] = replace(self._flags["cluster"], context=first)
        return project

    def ignore_single(self) -> None:
        self._lay_over(None)

    def _is_standalone(self, name: str | None) -> bool:
        is_foreign = bool(name and name not in self.file.names and self.paths)
        return not self.file.names or (is_foreign and not self.file.env)  # -e must never be passed over

    def _lay_over(self, release: moorage.ProjectRelease | None) -> None:
        self._release = release
        written: dict[str, Any] = {"namespace": release.namespace, **release.options} if release else {}
        if written.get("fail_after", 0) is None:  # it stands for "off" there, and for "not given" here
            written["fail_after"] = 0
        self.options = _over(written, self._flags)
        if self.options.get("fail_after") == 0:
            self.options["fail_after"] = None

    def _sources_over(self, base: moorage.Sources) -> moorage.Sources:
        given = {key for key, value in self._source.items() if value is not None}
        base = replace(base, written=base.written._replace(defaults=base.written.defaults - given))
        return replace(base, paths=self.paths or base.paths, **_over(vars(base), _parsed(self._source)))


def pairs(flag: str, given: Iterable[str]) -> dict[str, str]:
    split = [text.partition("=") for text in given]
    if not all(key and equals for key, equals, _ in split):
        raise moorage.InputError(f"{flag} takes KEY=VALUE")  # what was given may be a password
    return {key: value for key, _, value in split}


def _parsed(flags: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _PARSERS[key](f"--{key.replace('_', '-')}", given) if key in _PARSERS and given is not None else given
        for key, given in flags.items()
    }


def _over(written: Mapping[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Each flag laid over what is written under its name, leaving out what neither of them gives."""
    merged = {key: _merge(written.get(key), given) for key, given in flags.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _merge(written: Any, given: Any) -> Any:
    """A flag replaces a single value, and adds to a list or a mapping."""
    if written is None or given is None:
        return written if given is None else given
    if isinstance(given, dict):
        return {key: _merge(written.get(key), given.get(key)) for key in {**written, **given}}
    return [*written, *given] if isinstance(given, list | tuple) else given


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
