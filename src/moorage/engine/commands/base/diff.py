"""The whole of `diff --base`: copy both sides, read and render each, and compare them."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from moorage.engine.commands.base.changes import Changes
from moorage.engine.commands.base.sides import Rendering
from moorage.engine.results import ProjectResult, Result
from moorage.errors import InputError
from moorage.manifest.definition import Json
from moorage.manifest.versions import Assumed
from moorage.sources.comparison.checkouts import copies_of
from moorage.sources.comparison.sides import Side, Subject
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.policy import Policy
from moorage.sources.project.model import Project, ProjectRelease, selected_in
from moorage.sources.repositories.mirrors import MirroredFetcher
from moorage.sources.repositories.worktree import WorkTree

Read = Mapping[str, Project] | str  # a side's project in each environment, or why it cannot be read
Releases = Sequence[ProjectRelease]


def diff_base(
    ref: str, subject: Subject, keywords: Mapping[str, Any], only: Callable[[Json], bool] | None
) -> ProjectResult:
    started, fetcher = time.monotonic(), Fetcher(Policy(is_comparison=True))
    rendering = Rendering(keywords, Assumed.of(**subject.assumed), fetcher, subject.release)
    with copies_of(subject.entry, ref, MirroredFetcher(subject.mirrors, fetcher)) as copies:
        checkout, commit = replace(WorkTree.around(copies.top), target=copies.branch), copies.commit[:12]
        sides = [Side(tree, copies.head, checkout, fetcher) for tree in (copies.base, copies.head)]
        old, new = (_read(side, subject) for side in sides)
        projects = [each for read in (new, old) if not isinstance(read, str) for each in read.values()]
        if not any(subject.env in (None, each.env) for each in projects):
            raise InputError(next((read for read in (new, old) if isinstance(read, str)), _nothing_found(subject)))
        results: list[Result] = []
        for place, before, after in _places(old, new):
            base, head = rendering.both(before, after)
            for side, versions in zip(sides, (base, head), strict=True):
                for each in versions.values():
                    each.error = each.error and side.tree.renamed_in(each.error)
            changes = Changes(base, head, (f"at {commit}", "in the working tree"), only)
            named = {key: [v[key].release.name for v in (head, base) if key in v] for key in (*head, *base) if key}
            listed = ([each.release for each in side.values()] for side in (base, head))
            chosen = {each.name for side in listed for each in selected_in(side, subject.selection)}
            found = [changes.of(key) for key, names in named.items() if chosen.intersection(names)]
            if not subject.selection:
                found += changes.of_root(subject.entry.as_posix())
            results += (replace(each, context="/".join(filter(None, (place, each.context)))) for each in found)
    if not results and (errors := [read for read in (new, old) if isinstance(read, str)]):
        raise InputError(errors[0])
    subject.selection.check((each for project in projects for each in project.releases), str(subject.entry))
    seconds = time.monotonic() - started
    releases = tuple(replace(each, base=commit, seconds=seconds) for each in results)
    is_alone = len(releases) == 1 and all(each.standalone for each in projects)
    return ProjectResult("plan", releases, subject.env or "", seconds=seconds, standalone=is_alone)


def _read(side: Side, subject: Subject) -> Read:
    try:
        projects = side.projects(subject)
        for project in projects.values():
            _ = project.releases  # a mistake may show on only one context
    except InputError as error:
        return side.tree.renamed_in(str(error))
    return projects


def _places(old: Read, new: Read) -> Iterator[tuple[str, Releases, Releases]]:
    """Yields the name of each context of each environment, with the releases that each side has there."""
    envs = dict.fromkeys(env for read in (new, old) if not isinstance(read, str) for env in read)
    if len(envs) > 1:
        envs.pop("", None)  # a file that has no environments yet serves each
    for env in envs:
        projects = [each for read in (new, old) if not isinstance(read, str) and (each := _in(read, env))]
        for context in dict.fromkeys(name for each in projects for name in each.contexts if name) or [""]:
            place = "/".join(filter(None, (env if len(envs) > 1 else "", context)))
            yield place, _releases(old, env, context), _releases(new, env, context)


def _in(projects: Mapping[str, Project], env: str) -> Project | None:
    return projects.get(env) or projects.get("")


def _releases(read: Read, env: str, context: str) -> Releases:
    """A project that cannot be read is one release with no name. One that names no context serves each."""
    if isinstance(read, str):
        return [ProjectRelease(name="", error=read)]
    if not (project := _in(read, env)):
        return []
    if not any(project.contexts):
        return project.on("")
    return project.on(context) if context in project.contexts else []


def _nothing_found(subject: Subject) -> str:
    narrowed = [f"{what} {name}" for what, name in (("environment", subject.env), ("context", subject.context)) if name]
    if narrowed and subject.entry.exists():
        return f"{subject.entry} has no {' with the '.join(narrowed)}, on either side"
    ignored = "; --base leaves out what git ignores" if subject.entry.exists() else ""
    return f"neither side has {subject.entry}{ignored}"
