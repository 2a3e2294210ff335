"""What Flux does to objects once they are rendered."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Origin, Ref
from moorage.manifest.ordering import HELM_HOOK
from moorage.sources.process import Runner
from moorage.sources.render.kustomization_files import build_copy
from moorage.sources.repositories.flux.specs import Edits, Metadata
from moorage.sources.yaml.writer import to_yaml


def labelled(definition: Definition, *layers: Metadata) -> Definition:
    """Adds labels and annotations to the object's own metadata, and to no selector or template."""
    labels, annotations = definition.labels, definition.annotations
    for layer in layers:
        labels, annotations = labels | layer.labels, annotations | layer.annotations
    return definition.with_metadata(labels=labels or None, annotations=annotations or None)


def owner_labels(owner: Ref) -> Metadata:
    return Metadata({f"{owner.group}/name": owner.name, f"{owner.group}/namespace": owner.namespace})


def kustomized(objects: Sequence[Definition], edits: Edits, name: str, runner: Runner) -> list[Definition]:
    if not objects:
        return []
    kustomization = {"resources": ["objects.yaml"], **msgspec.to_builtins(edits)}
    files = {
        Path(name, "objects.yaml"): to_yaml(each.body for each in objects).encode(),
        (file := Path(name, "kustomization.yaml")): msgspec.json.encode(kustomization),
    }
    origins = {each.ref: each.origin for each in objects}
    return [replace(each, origin=origins.get(each.ref, Origin(name))) for each in build_copy(files, file, runner)]


@dataclass(frozen=True)
class PostRendering:
    """helm-controller's changes to a chart's objects. Of those in `crds/` it keeps the CRDs, and only labels them."""

    owner: Ref
    chart: str  # what the origins of the chart's objects start with, if it lies in a repository
    edits: Sequence[Edits]
    common: Metadata
    has_hooks: bool
    changes_hooks: bool

    def __call__(self, definitions: list[Definition], runner: Runner) -> list[Definition]:
        crds, hooks, objects = [], [], []
        for each in definitions:
            folder = re.search("/(?:charts/[^/]+/)*(crds|templates)/", each.origin.file.removeprefix(self.chart))
            if folder and folder[1] == "crds":
                if each.ref.group_kind == kinds.CRD:
                    crds.append(labelled(each, owner_labels(self.owner)))
            elif HELM_HOOK not in each.annotations or (self.has_hooks and self.changes_hooks):
                objects.append(each)
            elif self.has_hooks:
                hooks.append(each)
        for edits in self.edits:
            objects = kustomized(objects, edits, "postRenderers", runner)
        return [*crds, *(labelled(each, self.common, owner_labels(self.owner)) for each in objects), *hooks]
