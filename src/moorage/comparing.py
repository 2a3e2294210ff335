"""Comparing the working tree with a commit. This needs no cluster."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from moorage.engine.commands.base import diff
from moorage.engine.results import ProjectResult
from moorage.errors import InputError
from moorage.manifest.definition import Json
from moorage.manifest.versions import Assumed
from moorage.sources.comparison.sides import Subject
from moorage.sources.project.selection import Selection
from moorage.sources.project.sources import Sources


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
