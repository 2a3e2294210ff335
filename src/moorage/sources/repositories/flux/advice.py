"""The lines that make Flux keep an order, or keep objects."""

from collections.abc import Iterator, Sequence

from moorage.manifest.definition import Definition, GroupKind, dig, mappings_at
from moorage.sources.project.model import ProjectRelease
from moorage.sources.repositories.advice import Advice

_PRUNE = "kustomize.toolkit.fluxcd.io/prune"
_HELM_KEEP = "helm.sh/resource-policy"


class FluxAdvisor:
    def serves(self, kind: GroupKind) -> bool:
        return kind[0].endswith((".toolkit.fluxcd.io", ".extensions.fluxcd.io", "fluxcd.controlplane.io"))

    def is_ordered(self, waiting: Sequence[Definition], awaited: Sequence[Definition]) -> bool:
        return False

    def order(
        self, waiting: Sequence[Definition], awaited: Sequence[Definition], *, is_reversed: bool
    ) -> Advice | None:
        """`dependsOn` names only objects of the same kind, so it may have to go on a parent."""
        pairs = ((one, other) for one in waiting[1:] for other in awaited[1:] if one.ref.kind == other.ref.kind)
        if is_reversed or not (pair := next(pairs, None)):
            return None
        subject, needed = pair
        entry = f"name: {needed.ref.name}"
        if needed.ref.namespace != subject.ref.namespace:
            entry += f", namespace: {needed.ref.namespace}"
        if mappings_at(subject.body, "spec", "dependsOn"):
            text = f"add `- {{{entry}}}` to the dependsOn of {subject.ref}"
        else:
            text = f"add `dependsOn: [{{{entry}}}]` to the spec of {subject.ref}"
        if needed is not awaited[1] and self.wait_for_children(needed):
            text += f", and `wait: true` to that of {needed.ref}"
        return Advice(subject, text)

    def wait_for_children(self, controller: Definition) -> Advice | None:
        waits = any(dig(controller.body, "spec", key) for key in ("wait", "healthChecks"))
        if waits or controller.ref.kind != "Kustomization":
            return None
        return Advice(controller, f"add `wait: true` to the spec of {controller.ref}")

    def keep_release(self, controller: Definition) -> Advice | None:
        spec, policy = controller.body.get("spec"), dig(controller.body, "spec", "deletionPolicy") or "MirrorPrune"
        if dig(spec, "suspend"):
            return None
        if controller.ref.kind == "HelmRelease":
            return Advice(controller, f"add `suspend: true` to the spec of {controller.ref}")
        if policy == "Orphan" or (policy == "MirrorPrune" and not dig(spec, "prune")):
            return None
        return Advice(controller, f"add `deletionPolicy: Orphan` to the spec of {controller.ref}")

    def keep_object(self, controller: Definition, dropped: Definition) -> Advice | None:
        if controller.ref.kind == "HelmRelease":
            key, value = _HELM_KEEP, "keep"
            stays = dropped.annotations.get(key) == value or "/crds/" in dropped.origin.file
        else:
            key, value = _PRUNE, "disabled"
            stays = (
                not dig(controller.body, "spec", "prune") or (dropped.labels | dropped.annotations).get(key) == value
            )
        return None if stays else Advice(dropped, f"add the annotation `{key}: {value}` to {dropped.ref}")

    def reinstalls(self, old: ProjectRelease, new: ProjectRelease) -> Iterator[tuple[str, Advice]]:
        if not (old.definition and new.definition and new.definition.ref.kind == "HelmRelease"):
            return
        before, after = _identity(old, old.definition), _identity(new, new.definition)
        for what, (was, line) in before.items():
            if was and after[what][0] not in (was, None):
                advice = Advice(new.definition, f"set `{line}` in the spec of {new.definition.ref}")
                yield f"its {what} changes from {was} to {after[what][0]}", advice


ADVISOR = FluxAdvisor()


def _identity(release: ProjectRelease, definition: Definition) -> dict[str, tuple[str | None, str]]:
    """What helm-controller knows a release by, each with the line that keeps it the same."""
    spec = definition.body.get("spec")
    storage = dig(spec, "storageNamespace") or definition.ref.namespace
    chart = str(dig(spec, "chart", "spec", "chart") or "").rstrip("/").rpartition("/")[2]
    if dig(spec, "upgrade", "chartNameChangeStrategy") == "InPlaceUpdate":
        chart = ""
    return {
        "release name": (release.release_name, f"releaseName: {release.release_name}"),
        "namespace": (release.namespace, f"targetNamespace: {release.namespace}"),
        "storage namespace": (storage, f"storageNamespace: {storage}"),
        "chart": (chart or None, "upgrade: {chartNameChangeStrategy: InPlaceUpdate}"),
    }
