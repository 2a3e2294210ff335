"""From a cluster's folder to the Kustomization that Flux starts with, and from each of Flux's objects to a release."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import Definition, Origin, Ref, dig
from moorage.sources.repositories.fields import parsed
from moorage.sources.repositories.flux import specs
from moorage.sources.repositories.flux.build import build
from moorage.sources.repositories.flux.inputs import SYSTEM, note_stand_ins
from moorage.sources.repositories.flux.instance import synced_by
from moorage.sources.repositories.flux.releases import helm_release, kustomization_release
from moorage.sources.repositories.flux.sources import SourceReader, git_ref
from moorage.sources.repositories.flux.specs import spec_of
from moorage.sources.repositories.translator import Child, Reading, Translation
from moorage.sources.repositories.worktree import WorkTree

_USUAL_SOURCE = Ref(specs.SOURCE_GROUP, "GitRepository", SYSTEM, SYSTEM)


class FluxTranslator:
    child_kinds = frozenset({specs.KUSTOMIZATION, specs.HELM_RELEASE, specs.FLUX_INSTANCE, specs.RESOURCE_SET})
    _root_source: Ref | None = None

    def roots(self, path: str | Path, reading: Reading) -> tuple[Sequence[Definition], WorkTree]:
        """The root is the Kustomization whose path is this folder. If there is none, it is one as Flux would make."""
        work_tree, inner = reading.work_tree, _inner_path(Path(path), reading.work_tree)
        objects = _first_look(inner, reading)
        if not (root := next((each for each in objects if _is_root(each, inner)), None)):
            root = _usual_root(inner, _undefined_source(objects, reading))
        self._root_source = _source_of(root)
        defined = next((each for each in objects if each.ref == self._root_source), None)
        if self._root_source and (source := defined or reading.inputs.find(self._root_source)):
            with suppress(InputError):  # the root's own release will report it
                spec = spec_of(source, specs.GitRepository)
                if not (ref := git_ref(spec.ref))[1]:
                    work_tree = work_tree.with_root(spec.url, ref[0])
        # The root may need the folder's sources and variables before it has given them.
        inputs = (each for each in objects if each.ref.group_kind not in self.child_kinds and "sops" not in each.body)
        return [root, *inputs], work_tree

    def translate(self, child: Child, reading: Reading) -> Translation | Sequence[Definition]:
        definition, sources = child.definition, SourceReader(reading, self._root_source)
        note_stand_ins(definition, reading)
        if (kind := definition.ref.group_kind) == specs.KUSTOMIZATION:
            return kustomization_release(definition.ref, spec_of(definition, specs.Kustomization), sources)
        if kind == specs.HELM_RELEASE:
            sources.note_verification(definition, "spec", "chart", "spec", "verify")
            return helm_release(definition.ref, spec_of(definition, specs.HelmRelease), sources)
        if kind == specs.FLUX_INSTANCE:
            return synced_by(definition, reading)
        raise InputError("moorage does not implement ResourceSets, so it cannot show the objects that this one makes")


def _inner_path(path: Path, work_tree: WorkTree) -> str:
    if not path.is_dir():
        names = [each.name for each in path.parent.iterdir() if each.is_dir()] if path.parent.is_dir() else []
        raise InputError(f"{path}: no such folder{did_you_mean(path.name, names) or '; name the folder of a cluster'}")
    return work_tree.tree.allowed(path.resolve()).relative_to(work_tree.top).as_posix()


def _first_look(inner: str, reading: Reading) -> list[Definition]:
    """The folder's objects as they are written, and those that a FluxInstance makes."""
    usual, objects = spec_of(_usual_root(inner, _USUAL_SOURCE), specs.Kustomization), []
    with suppress(InputError):  # the root's own release will report it
        objects += build(usual, SourceReader(reading, _USUAL_SOURCE).artifact(_USUAL_SOURCE), reading)
    with suppress(InputError):
        own = [each for each in objects if each.ref.group_kind == specs.FLUX_INSTANCE]
        for instance in own or reading.inputs.all_of(specs.FLUX_INSTANCE):
            objects += synced_by(instance, reading)
    with suppress(InputError):
        if not any(_is_root(each, inner) for each in objects):
            outside = reading.inputs.find(Ref(*specs.KUSTOMIZATION, SYSTEM, SYSTEM))
            objects += [outside] if outside and _is_root(outside, inner) else []
    return objects


def _is_root(definition: Definition, inner: str) -> bool:
    """A generated artifact has a top of its own, so a path in one says nothing about this folder."""
    if definition.ref.group_kind != specs.KUSTOMIZATION or not (source := _source_of(definition)):
        return False
    path = posixpath.normpath(f"./{dig(definition.body, 'spec', 'path') or ''}")
    return path == inner and source.kind != "ExternalArtifact"


def _source_of(kustomization: Definition) -> Ref | None:
    with suppress(InputError):
        given = parsed(dig(kustomization.body, "spec", "sourceRef"), specs.SourceRef, "spec.sourceRef")
        return given.seen_from(kustomization.ref)
    return None


def _undefined_source(objects: Sequence[Definition], reading: Reading) -> Ref:
    """The one source that the folder's Kustomizations use and nothing defines, or else the one that Flux would make."""
    used = {_source_of(each) for each in objects if each.ref.group_kind == specs.KUSTOMIZATION}
    undefined = [ref for ref in used - {each.ref for each in objects} if ref and ref.kind != "ExternalArtifact"]
    if len(undefined) != 1:
        return _USUAL_SOURCE
    url = dig(found.body, "spec", "url") if (found := reading.inputs.find(undefined[0])) else None
    return undefined[0] if url is None or reading.work_tree.has_remote(str(url)) else _USUAL_SOURCE


def _usual_root(inner: str, source: Ref) -> Definition:
    source_ref = {"kind": source.kind, "name": source.name, "namespace": source.namespace}
    body = {
        "apiVersion": f"{specs.KUSTOMIZE_GROUP}/v1",
        "kind": "Kustomization",
        "metadata": {"name": SYSTEM, "namespace": SYSTEM},
        "spec": {"path": f"./{inner}", "prune": True, "sourceRef": source_ref},
    }
    return Definition.of(body, Origin(inner))
