"""`moorage.yaml`: what a repository says about its releases, so that `moorage apply` needs no arguments."""

from copy import deepcopy
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, partial
from pathlib import Path

from moorage.errors import InputError, first_few
from moorage.health.rules import HealthRule
from moorage.kube.cluster import Cluster
from moorage.kube.kubeconfig import load_kubeconfig
from moorage.manifest.definition import Json, dig, mapping_at
from moorage.manifest.paths import Field
from moorage.sources.project.environment import Environment, ReadRepository, nearest
from moorage.sources.project.file import FieldError, SettingsFile
from moorage.sources.project.model import PROJECT_FILE, Project, ProjectRelease
from moorage.sources.project.release import Layer, health_rule, release_of
from moorage.sources.project.schema import HEALTH_RULES, PROJECT, REPOSITORIES, SINGLE
from moorage.sources.project.selection import Selection

MOST_INVALID = 50  # a tenant's file is read again for each release whose entry is invalid


def read_project(
    path: str | Path = PROJECT_FILE,
    *,
    env: str | None = None,
    release: str | Selection | None = None,
    cluster: Cluster | None = None,
    read_repository: ReadRepository | None = None,
) -> Project:
    """The project in this file, or in this folder's `moorage.yaml`, as it is in the environment `env`.

    Commands act on `release` alone, if one is given. If `cluster` names a context, that narrows the environment to it.
    A mistake in the file is an InputError that has its line.
    """
    file = _opened(Path(path, PROJECT_FILE) if Path(path).is_dir() else Path(path))
    if _has_one_release(file):
        return replace(_one_release(file, env), selection=Selection.of(release))
    (project, environment), cluster = _outline(file, env, read_repository), cluster or Cluster()
    stages = tuple(map(tuple, environment.stages()))
    contexts = [context for stage in stages for context in stage]
    if contexts and cluster.context:
        if cluster.context not in contexts:
            problem = f"environment {env} has no context {cluster.context!r}{nearest(cluster.context, contexts)}"
            raise file.error(("environments", str(env), "contexts"), problem)
        stages = ((cluster.context,),)
        project = replace(project, other_contexts=tuple(each for each in contexts if each != cluster.context))
    current = partial(_current_context, cluster)
    releases_on = cache(partial(environment.releases, current=current))
    if environment.selects_alike():
        project = replace(project, part_on=partial(environment.part, current=current))
    project = replace(
        project, releases_on=releases_on, stages=stages or project.stages, selection=Selection.of(release)
    )
    project.releases_on(project.contexts[0])  # so that a mistake in the file is found here
    return project


def read_outline(path: str | Path, env: str | None = None) -> Project:
    """The file's environments, and its releases' names as written. An `env` that it lacks is refused."""
    file = _opened(Path(path, PROJECT_FILE) if Path(path).is_dir() else Path(path))
    return _one_release(file, env) if _has_one_release(file) else _outline(file, env)[0]


def read_contexts(path: Path, env: str) -> list[str]:
    """Returns the contexts that an environment of the file names."""
    return [context for stage in _outline(_opened(path), env)[1].stages() for context in stage] if env else []


def read_confined(path: Path, root: Path, *, env: str, context: str, read_repository: ReadRepository) -> Project:
    """A tenant's project, for the operator's own cluster. No kubeconfig is read.

    `context` is only the value of that variable. A mistake in one release's entry makes only that release unreadable.
    """
    file = _opened(path / PROJECT_FILE if path.is_dir() else path, root)
    if _has_one_release(file):
        return _one_release(file, env)
    invalid, read_repository = dict[int, FieldError](), cache(read_repository)
    while True:
        try:
            project = _in_cluster(file, env, context, read_repository)
            return project.with_errors({project.releases[index].name: str(error) for index, error in invalid.items()})
        except FieldError as error:
            index = _entry_at(file.value, error.at)
            if index is None or index in invalid or len(invalid) == MOST_INVALID:
                raise next(iter(invalid.values()), error) from None  # a later error may be about a stand-in
            invalid[index], file.value = error, _with_stand_in(file.value, index)


def _entry_at(project: Json, at: Field) -> int | None:
    """The index of the release whose entry or override holds the field, if that release has a name."""
    entries = project["releases"] if isinstance(project.get("releases"), list) else []
    names = [dig(entry, "name") for entry in entries]
    match at:
        case ("releases", int(index), *_) if isinstance(names[index], str):
            return index
        case ("environments", _, "releases", name, *_) if name in names:
            return names.index(name)
    return None


def _with_stand_in(project: Json, index: int) -> Json:
    """The file's value with a valid entry of the same name in place of this one, and with no override of it."""
    project = deepcopy(project)
    name = project["releases"][index]["name"]
    project["releases"][index] = {"name": name, "sources": ["."], "enabled": True}
    for environment in mapping_at(project, "environments").values():
        mapping_at(environment, "releases").pop(name, None)
    return project


def _in_cluster(file: SettingsFile, env: str, context: str, read_repository: ReadRepository) -> Project:
    project, environment = _outline(file, env, read_repository)
    if project.environments and not env:
        raise file.error(("environments",), f"choose one with project.env: {first_few(project.environments, 10)}")

    def named() -> str:
        contexts = [context] if context else [each for stage in environment.stages() for each in stage]
        if contexts[1:]:
            raise InputError(f"the variable context needs project.context, one of {first_few(contexts, 10)}")
        return contexts[0] if contexts else "in-cluster"

    releases = environment.releases("", named)
    return replace(project, releases_on=lambda _: releases)


def _opened(path: Path, root: Path | None = None) -> SettingsFile:
    return SettingsFile(path, dict, "one mapping, with the key releases or sources", root=root)


def _outline(
    file: SettingsFile, env: str | None, read_repository: ReadRepository | None = None
) -> tuple[Project, Environment]:
    """Returns the project with only the names of its releases, and the environment that can fill them in."""
    value = file.checked(file.value, PROJECT)
    _check_environment(file, env, names := list(value.get("environments", ())))
    if not ("releases" in value or _names_a_repository(value)):
        raise file.error((), "the key releases is missing")
    named = [ProjectRelease(name=each["name"]) for each in value.get("releases", ())]
    project = Project(
        releases_on=lambda _: named,
        path=file.path,
        id=_project_id(file, value),
        env=env or "",
        environments=tuple(names),
    )
    return project, Environment(file, value, env or "", read_repository)


def _project_id(file: SettingsFile, value: Json) -> str:
    if "${" in (name := str(value.get("project", ""))):
        raise file.wrong(("project",), "a project has one name in all its environments, so it takes no variable")
    return name


def _has_one_release(file: SettingsFile) -> bool:
    """Whether the file is meant to describe one release, even if its one required key is mistyped."""
    keys = list(file.value)
    if "sources" not in keys:
        return not (get_close_matches("releases", keys, cutoff=0.75) or _names_a_repository(file.value))
    if "releases" in keys:
        raise file.error(("sources",), "beside releases, sources belongs in a release or under defaults")
    if stray := [key for key in keys if key in PROJECT["properties"] and key not in SINGLE["properties"]]:
        raise file.error((stray[0],), f"{stray[0]} is for a project; list the release under the key releases")
    return True


def _names_a_repository(value: Json) -> bool:
    owners = value, *mapping_at(value, "environments").values()
    return any(dig(owner, key) is not None for owner in owners for key in REPOSITORIES)


def _check_environment(file: SettingsFile, env: str | None, names: list[str]) -> None:
    if "" in names:
        raise file.error(("environments", ""), "an environment's name is empty")
    if env and env not in names:
        raise file.error(("environments",), f"the project has no environment {env!r}{nearest(env, names)}")


def _one_release(file: SettingsFile, env: str | None) -> Project:
    _check_environment(file, env, [])
    settings = file.checked(file.value, SINGLE)
    release = release_of(file, [Layer((), settings)], (next(iter(settings)),))
    if not release.sources.paths:
        raise file.wrong(("sources",), "it is empty")
    if release.needs:
        raise file.error(("needs",), f"the file has no other release, so none can need {first_few(release.needs)}")
    return Project(releases_on=lambda _: [release], path=file.path, id=_project_id(file, settings), standalone=True)


def _current_context(cluster: Cluster) -> str:
    if name := cluster.context or load_kubeconfig(cluster.kubeconfig).current_context:
        return name
    raise InputError("the variable context has no value: the kubeconfig has no current context; give --context")


def check_contexts(project: Project, cluster: Cluster | None = None) -> None:
    """Raise InputError, with the file's line, if the kubeconfig lacks a context of the project's stages."""
    if not (wanted := list(filter(None, project.contexts))) or not project.path:
        return
    config = load_kubeconfig((cluster or Cluster()).kubeconfig)
    if missing := next((context for context in wanted if context not in config.contexts), None):
        file = _opened(project.path)
        stages = Environment(file, file.checked(file.value, PROJECT), project.env).stages()
        at = next((stage[missing] for stage in stages if missing in stage), ())
        raise file.error(at, f"{config.place} has no context {missing!r}{nearest(missing, list(config.contexts))}")


def read_health_rules(path: str | Path) -> tuple[HealthRule, ...]:
    """The rules in a file that holds a list of them, as under `healthRules` in `moorage.yaml`."""
    file = SettingsFile(Path(path), list, "a list of health rules")
    return tuple(health_rule(file, rule, (index,)) for index, rule in enumerate(file.checked(file.value, HEALTH_RULES)))
