"""The source and the Kustomization that the Flux Operator makes of a FluxInstance."""

from dataclasses import replace

from moorage.manifest.definition import Definition, Json
from moorage.sources.repositories.flux import specs
from moorage.sources.repositories.flux.steps import kustomized
from moorage.sources.repositories.translator import Reading


def synced_by(instance: Definition, reading: Reading) -> list[Definition]:
    spec = specs.spec_of(instance, specs.FluxInstance)
    if not (sync := spec.sync):
        return []
    name = sync.name or instance.ref.namespace

    def made(group: str, kind: str, own: Json) -> Definition:
        metadata = {"name": name, "namespace": instance.ref.namespace}
        return Definition.of({"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, "spec": own})

    ref = {"name" if sync.kind == "GitRepository" else "tag": sync.ref}
    objects = [
        made(specs.SOURCE_GROUP, sync.kind, {"url": sync.url, "ref": ref}),
        made(*specs.KUSTOMIZATION, {"path": sync.path, "prune": True, "sourceRef": {"kind": sync.kind, "name": name}}),
    ]
    # The other patches are for Flux's controllers, which are not among these objects.
    patches = [each for each in spec.kustomize.patches if _may_match(each, sync.kind)]
    if patches:
        objects = kustomized(objects, specs.Edits(patches), "kustomize", reading.runner(reading.work_tree.tree))
    return [replace(each, origin=instance.origin) for each in objects]


def _may_match(patch: specs.Patch, source_kind: str) -> bool:
    if patch.target and not patch.target.kind:
        return True
    return any(kind in (patch.target.kind if patch.target else patch.patch) for kind in ("Kustomization", source_kind))
