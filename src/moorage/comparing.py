"""Comparing the working tree with a commit, or one environment with another. This needs no cluster."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from moorage.engine.commands.base import diff, environments
from moorage.engine.commands.base import promote as promoting
from moorage.engine.commands.base.promote import PromotionResult
from moorage.engine.commands.base.sides import Rendering
from moorage.engine.results import ProjectResult
from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.manifest.definition import Json
from moorage.manifest.versions import Assumed
from moorage.sources.comparison.sides import Subject
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.policy import Policy
from moorage.sources.pins.promotion import Promotion
from moorage.sources.pins.survey import project_file
from moorage.sources.project.model import PROJECT_FILE
from moorage.sources.project.read import read_contexts, read_outline
from moorage.sources.project.selection import Selection
from moorage.sources.project.sources import Sources
from moorage.sources.repositories.read import read_project


def diff_base(
    base: str,
    path: str | Path | None = None,
    *,
    release: str | Selection | None = None,
    sources: Sources | None = None,
    namespace: str | None = None,
    env: str | None = None,
    context: str | None = None,
    argocd: str | Path | None = None,
    flux: str | Path | None = None,
    given: Sequence[str | Path] = (),
    mirrors: Mapping[str, str | Path] | None = None,
    only: Callable[[Json], bool] | None = None,
    platform: str | None = None,
    config: Mapping[str, Mapping[str, str]] | None = None,
    kube_version: str | None = None,
    api_versions: Iterable[str] = (),
) -> ProjectResult:
    """What the working tree changes since its merge base with the ref `base`, in the form of a plan.

    The project is the file at `path`, by default `moorage.yaml`, in each environment unless `env` names one. `argocd`
    or `flux` names a repository instead. `sources` are laid over the project's `release`, or else stand alone.
    A release that cannot be read on either side has an `error`, and then the result is not `ok`.
    """
    repository = {tool: entry for tool, entry in {"argocd": argocd, "flux": flux}.items() if entry}
    if len(repository) + bool(path or env) > 1 or (repository and sources):
        raise InputError("--argocd, --flux and a project's file, environment or sources exclude each other; give one")
    subject = Subject(
        path=path,
        selection=Selection.of(release),
        sources=sources,
        namespace=namespace,
        env=env,
        context=context,
        repository=repository,
        given=given,
        mirrors=mirrors or {},
        assumed={"kube_version": kube_version, "api_versions": Assumed.of(kube_version, api_versions).api_versions},
    )
    keywords = {"namespace": namespace, "platform": platform, "config": config}
    return diff.diff_base(base, subject, {key: value for key, value in keywords.items() if value}, only)


def diff_envs(
    base: str,
    env: str,
    path: str | Path = PROJECT_FILE,
    *,
    release: str | Selection | None = None,
    context: str | None = None,
    given: Sequence[str | Path] = (),
    mirrors: Mapping[str, str | Path] | None = None,
    only: Callable[[Json], bool] | None = None,
    kube_version: str | None = None,
    api_versions: Iterable[str] = (),
) -> ProjectResult:
    """How the objects of the environment `env` differ from those of `base`, in the form of a plan from `base` to `env`.

    `context` narrows the environments that have it. A release that cannot be read has an `error`.
    """
    _check_environments(path, base, env)
    fetcher, assumed = Fetcher(Policy(is_comparison=True)), Assumed.of(kube_version, api_versions)
    reading: dict[str, Any] = {"given": given, "mirrors": mirrors, "fetcher": fetcher, "kube_version": kube_version}
    contexts = {each: read_contexts(project_file(path), each) for each in (base, env)}
    # An environment refuses a context that it does not name, so one that neither names is given to both.
    narrowed = [each for each in contexts if context in contexts[each]] or list(contexts)
    old, new = (
        read_project(
            path,
            env=each,
            cluster=Cluster(context=context) if each in narrowed else None,
            api_versions=assumed.api_versions,
            **reading,
        ).without_keys()
        for each in contexts
    )
    selection = Selection.of(release)
    return environments.diff_envs(old, new, selection, Rendering({}, assumed, fetcher, selection.name), only)


def promote(
    source: str,
    target: str,
    path: str | Path = PROJECT_FILE,
    *,
    release: str | Selection | None = None,
    dry_run: bool = False,
    given: Sequence[str | Path] = (),
    kube_version: str | None = None,
    api_versions: Iterable[str] = (),
) -> PromotionResult:
    """Gives `target` the pins of the environment `source` in `moorage.lock`, and returns what changes in its objects.

    What the project file fixes stays, with a warning. The lock is not written under `dry_run`, nor if a release cannot
    be rendered with its new pins, and then the result is not `ok`.
    """
    _check_environments(path, source, target)
    selection, assumed = Selection.of(release), Assumed.of(kube_version, api_versions)
    reading = {"given": given, "kube_version": kube_version, "api_versions": assumed.api_versions}
    return promoting.promote(Promotion(path, source, target, selection, **reading), selection, assumed, dry_run=dry_run)


def _check_environments(path: str | Path, one: str, other: str) -> None:
    if not (one and other):  # as from a shell variable that is not set
        raise InputError("an environment's name is empty; name two environments")
    for each in one, other:
        read_outline(path, each)
    if one == other:
        raise InputError(f"{one} is given twice; name two environments")
