"""From flags, and the moorage.yaml beside them, to the library's arguments."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any

import moorage
from moorage import report
from moorage.cli.options import REPOSITORY, SOURCE, Group
from moorage.cli.project_file import PROJECT_FILE, ProjectFile
from moorage.cli.session import warn
from moorage.errors import did_you_mean

Command = Callable[..., None]
_NOT_FOR_A_BASE = ("cluster", "live", "destinations")


def takes(*groups: Group, reads_project: bool = True) -> Callable[[Command], Command]:
    """Put these groups' flags in the place of a command's `settings`. Typer itself only knows flat signatures."""
    shared = {
        name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for group in groups
        for name, annotation in group.items()
    }

    def decorate(command: Command) -> Command:
        @wraps(command)
        def call(**values: Any) -> None:
            settings = Settings({name: values.pop(name) for name in shared})
            if reads_project and values.get("base") is values.get("envs") is None:  # a comparison reads its own sides
                _ = settings.file
            command(settings=settings, **values)

        own = inspect.signature(command, eval_str=True).parameters.values()
        flat = [flag for each in own for flag in (shared.values() if each.name == "settings" else [each])]
        flat.sort(key=lambda flag: flag.name == "keep_revisions")  # the help has it after the command's own
        call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in flat}
        return call

    return decorate


class Settings:
    """`options` holds the keyword arguments that the given flags stand for. The library lays them over the file's."""

    def __init__(self, flags: dict[str, Any]) -> None:
        given = {key: flags.pop(key) for key in SOURCE if key in flags}
        self._takes_sources = "paths" in given
        self.paths: list[str] = given.pop("paths", None) or []  # as given with -f
        self._source = _parsed(given)
        names, labels = flags.pop("names", None) or (), flags.pop("labels", None) or ()
        self.selection = moorage.Selection(names, labels, bool(flags.pop("with_needs", None)))
        context = flags.pop("context", None)
        if "kubeconfig" in flags:
            user, groups = flags.pop("impersonate", None), tuple(flags.pop("impersonate_groups", None) or ())
            flags["cluster"] = moorage.Cluster(flags.pop("kubeconfig"), context, user, groups)
        if "targets" in flags:
            flags["only"] = _only(flags.pop("targets"), flags.pop("selector"))
        here = PROJECT_FILE if "project" in flags and os.path.lexists(PROJECT_FILE) else None
        reading = _parsed({key: flags.pop(key) for key in REPOSITORY if key in flags})
        if "argocd" in reading or "flux" in reading:
            here = None
        reading |= {key: flags[key] for key in ("kube_version", "api_versions") if flags.get(key)}
        reading["live"] = "cluster" in flags
        cluster = flags.get("cluster") or (moorage.Cluster(context=context) if context else None)
        self._file = flags.pop("project", None) or here, flags.pop("env", None), cluster, reading
        self.options = _parsed(flags)

    @cached_property
    def file(self) -> ProjectFile:
        file, (_, _, cluster, _) = ProjectFile(*self._file), self._file
        if cluster and "cluster" not in self.options and not file.is_project:
            raise moorage.InputError(
                "--context picks one of a project's clusters, but there is no project here; leave it out"
            )
        return file

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords that say where the project is, for a function that reads it by itself and with no cluster."""
        path, env, _, reading = self._file
        return {key: value for key, value in {"path": path, "env": env, **reading}.items() if value}

    def comparison(self, base: str) -> moorage.ProjectResult:
        """Compares what the flags describe with its merge base with `base`."""
        options = self._without_cluster("--base", moorage.diff_base)
        if not base:  # as from a shell variable that is not set
            raise moorage.InputError("--base is empty; give it a value, or leave it out")
        sources = moorage.Sources(self.paths, **self._source) if self.has_source_flags else None
        return moorage.diff_base(base, self._file[0], sources=sources, env=self._file[1], **options)

    def comparison_of(self, envs: tuple[str, str]) -> moorage.ProjectResult:
        """Compares two environments of the project."""
        options = self._without_cluster("--envs", moorage.diff_envs)
        if self.has_source_flags or self._file[1]:
            raise moorage.InputError("--envs compares the project's own environments, so it takes no -e, -f or values")
        return moorage.diff_envs(*envs, self._file[0] or PROJECT_FILE, **options)

    def _without_cluster(self, flag: str, compare: Callable[..., object]) -> dict[str, Any]:
        """The keywords for a comparison. A flag that it has no use for is refused."""
        _, _, cluster, reading = self._file
        options = {key: value for key, value in {**reading, **self.options}.items() if key not in _NOT_FOR_A_BASE}
        idle = [f"--{key.replace('_', '-')}" for key in options.keys() - inspect.signature(compare).parameters]
        if cluster and cluster != moorage.Cluster(context=cluster.context):
            idle.append("--kubeconfig or --as")
        if idle:
            raise moorage.InputError(f"{flag} uses no cluster, so {min(idle)} would have no effect; leave it out")
        report.lines.say_if_slow("Reading both sides…")
        return options | {"release": self.selection, "context": cluster.context if cluster else None}

    @property
    def reads_stdin(self) -> bool:
        assigned = ",".join(self._source.get("set_file") or ())
        return "-" in (*self.paths, *(self._source.get("values") or ())) or "=-," in f"{assigned},"

    @property
    def has_source_flags(self) -> bool:
        return bool(self.paths or self._source)

    def project(self, *, is_delete: bool = False, hand_over: bool = False) -> moorage.Project | None:
        """The project with the selection, or None if the command is about one release outside any project."""
        if self._is_standalone(self.selection.name):
            if hand_over:
                raise moorage.InputError("--hand-over needs --argocd or --flux; for Helm, see `moorage export helm`")
            if "prune_releases" in self.options:
                raise moorage.InputError("--prune-releases needs a project, and this is one release")
            return None
        report.lines.say_if_slow("Reading the releases…")
        project = self.select(self.file.read(), self.selection)
        if not (self.selection.name or is_delete):
            self.refuse_idle_namespace([project])
        return project

    def in_each_environment(self) -> list[moorage.Project]:
        """The project in every environment, or in that of -e, with a selection that has to match in only one."""
        projects = self.file.in_each_environment()
        listed = (each for project in projects for each in project.listed())
        self.selection.check(listed, str(self.file.path), self.file.env or "")
        return [self.select(each, replace(self.selection, strict=False)) for each in projects]

    @property
    def is_one_release(self) -> bool:
        """Whether one release is named, and no other can be selected with it."""
        return bool(self.selection.name) and not self.selection.with_needs

    @property
    def name(self) -> str | None:
        """The NAME, for a command that turns out to be about one release."""
        if self.selection.names[1:]:
            hint = "; put -f before each file, folder or chart" if self._takes_sources else ""
            raise moorage.InputError(f"expected one NAME here, and also got {self.selection.names[1]}{hint}")
        if (self.selection or self.selection.with_needs) and not self.is_one_release:
            raise moorage.InputError("this is about one release; globs, -L and --with-needs select those of a project")
        return self.selection.name

    def select(self, project: moorage.Project, selection: moorage.Selection) -> moorage.Project:
        """Select the project's releases. If that is by one name, lay -n and the source flags over that release."""
        if self.has_source_flags and not project.standalone:
            if not selection.name:
                raise moorage.InputError(
                    f"{project.path} is a project, so -f, --values, --set and the like need the NAME of the release "
                    "that they are for; for a release outside the project, give -f and a NAME that is not in the file"
                )
            self.file.check_name(selection.name)
        if not selection.name:
            return project.select(selection)
        paths = {"paths": self.paths} if self.paths else {}
        return project.select(selection, namespace=self.options.get("namespace"), **paths, **self._source)

    def refuse_idle_namespace(self, projects: Iterable[moorage.Project]) -> None:
        """Refuse an -n that has no effect, since the user may think that it selects releases."""
        if not (given := self.options.get("namespace")):
            return
        namespaces = set()
        for release in (each for project in projects for place in project.contexts for each in project.chosen(place)):
            if not release.namespace:
                return
            namespaces.add(release.namespace)
        if namespaces != {given}:
            raise moorage.InputError(
                f"-n {given} would have no effect, since every release of {self.file.path} names its namespace; "
                "to select releases, give their NAMEs or -L"
            )

    def standalone(self, given: str | None, *, default: str | None = None) -> moorage.Project:
        """The project of the one release that the flags, and any file in the form with one release, describe."""
        written = self.file.single and self.file.single.releases[0]
        if written and given and given != written.name and not self.paths and did_you_mean(given, [written.name]):
            warn([f"{self.file.path} calls the release {written.name}, and {given} is another release"])
        if not (name := given or (written and written.name) or default):
            where = f" or in {self.file.path}" if written else ", or run this in a folder that has a moorage.yaml"
            raise moorage.InputError(f"name the release on the command line{where}")
        return self.select(self.file.single or moorage.Project.of(name), moorage.Selection(name))

    def sources(self, name: str) -> moorage.Sources:
        """The sources of the release of that name, with the flags laid over them."""
        if self._is_standalone(name):
            project = self.file.single or moorage.Project.of(name)
        else:
            self.file.check_name(name)
            project = self.file.read()
        project = self.select(project, moorage.Selection(name))
        return self.sources_of(next(each for each in project.listed() if each.name == name))

    def sources_of(self, release: moorage.ProjectRelease) -> moorage.Sources:
        """The release's sources. It is refused if it has none, or if it is disabled and -f does not replace them."""
        if not release.sources.paths:
            raise moorage.InputError("no sources: give -f with a file, a folder or a URL, or write a moorage.yaml")
        if not (release.enabled or self.paths):
            raise moorage.InputError(f"{release.origin}: the release is not enabled; enable it there first")
        report.lines.say_if_slow("Reading the sources…")
        return release.sources

    def release(self, given: str | None, *, writes: bool = False) -> str:
        """Return the release's name, for a command on one release and cluster, and put its project in the options."""
        if self._is_standalone(given):
            self.options["project"] = self.file.single
            return self.standalone(given).releases[0].name
        if not given:
            names = report.words.some(list(dict.fromkeys(self.file.names())))
            raise moorage.InputError(f"name one of the releases of {self.file.path}: {names}")
        if self.file.is_near(given) and not self.options.get("namespace"):  # with -n, it may be one that left the file
            self.file.check_name(given)
        if writes:
            self.file.require_env()
        self.options["project"] = project = self.file.read()
        release = next((each for each in project.listed() if each.name == given), None)
        if release and writes and not release.enabled:
            raise moorage.InputError(f"{release.origin}: release {given} is not enabled, so it can only be deleted")
        return given

    def _is_standalone(self, name: str | None) -> bool:
        if name == "":  # as from a shell variable that is not set; it must not mean the file's release
            raise moorage.InputError("NAME is empty; leave it out to act on the whole project")
        is_foreign = bool(name and self.paths and name not in self.file.names())
        return not self.file.is_project or (is_foreign and not self.file.env)  # -e must never be passed over


def pairs(flag: str, given: Iterable[str]) -> dict[str, str]:
    split = [text.partition("=") for text in given]
    if not all(key and equals for key, equals, _ in split):
        raise moorage.InputError(f"{flag} takes KEY=VALUE")  # what was given may be a password
    return {key: value for key, _, value in split}


def _parsed(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as the library takes them."""
    return {
        key: _PARSERS[key](f"--{key.replace('_', '-')}", given) if key in _PARSERS else given
        for key, given in flags.items()
        if given is not None
    }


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
    "fail_after": lambda flag, text: None if text == "off" else _duration(flag, text) or None,
    "config": _config,
    "mirrors": lambda _, given: pairs("--mirror", given),
    "destinations": lambda _, given: pairs("--destination", given),
    "health_rules": lambda _, path: moorage.read_health_rules(path),
    **dict.fromkeys(("ext_str", "ext_code", "tla_str", "tla_code"), pairs),
}
