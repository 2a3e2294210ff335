"""What Argo CD does to the objects of all an Application's sources before it compares or writes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.scope import is_namespaced_offline, placed
from moorage.sources.process import Runner
from moorage.sources.repositories.argocd.settings import ResourceFilter, Settings
from moorage.sources.repositories.globs import matches_text

_TRACKING_ID = "argocd.argoproj.io/tracking-id"
_INSTALLATION_ID = "argocd.argoproj.io/installation-id"
_LEGACY_LABEL = "applications.argoproj.io/app-name"
_LONGEST_LABEL = 63
# Argo CD never manages these, whatever its settings say.
_ALWAYS_EXCLUDED = (
    ResourceFilter(("events.k8s.io", "metrics.k8s.io"), (), ()),
    ResourceFilter(("",), ("Event",), ()),
    ResourceFilter(("coordination.k8s.io",), ("Lease",), ()),
)


@dataclass(frozen=True)
class Tracking:
    """The step that marks objects as an Application's, keeps the last of any duplicates, and drops excluded kinds."""

    instance: str
    namespace: str
    server: str
    method: str
    label: str
    installation: str
    exclusions: tuple[ResourceFilter, ...]
    inclusions: tuple[ResourceFilter, ...]
    untracked: tuple[Definition, ...]  # added as they are, unless a source defines them

    @classmethod
    def of(
        cls, instance: str, namespace: str, server: str, settings: Settings, untracked: Sequence[Definition]
    ) -> "Tracking":
        method = settings.get("application.resourceTrackingMethod", "annotation")
        label = settings.get("application.instanceLabelKey", "app.kubernetes.io/instance")
        if label == _LEGACY_LABEL and method != "annotation":
            raise InputError(f"moorage does not implement tracking by the label {label}, which also changes pods")
        exclusions = (*_ALWAYS_EXCLUDED, *settings.resource_filters("resource.exclusions"))
        inclusions = tuple(settings.resource_filters("resource.inclusions"))
        installation = settings.get("installationID")
        return cls(instance, namespace, server, method, label, installation, exclusions, inclusions, tuple(untracked))

    def __call__(self, definitions: list[Definition], runner: Runner) -> list[Definition]:
        is_namespaced = is_namespaced_offline(definitions)
        last: dict[Ref | int, Definition] = {each.ref: each for each in self.untracked}
        for index, each in enumerate(definitions):
            if not self._is_excluded(each.ref):
                tracked = self._tracked(placed(each, self.namespace, is_namespaced))
                last[tracked.ref if tracked.ref.name else index] = tracked
        return list(last.values())

    def _tracked(self, definition: Definition) -> Definition:
        ref = definition.ref
        if ref.group_kind == kinds.CRD:
            return definition
        if self.method == "label":
            return definition.with_metadata(labels=definition.labels | {self.label: self.instance})
        annotations = {key: value for key, value in definition.annotations.items() if key != _INSTALLATION_ID}
        annotations[_TRACKING_ID] = (
            f"{self.instance}:{ref.group}/{ref.kind}:{ref.namespace or self.namespace}/{ref.name}"
        )
        if self.installation:
            annotations[_INSTALLATION_ID] = self.installation
        if self.method == "annotation+label":
            value = re.sub(r"[^a-zA-Z0-9]+$", "", self.instance[:_LONGEST_LABEL])
            definition = definition.with_metadata(labels=definition.labels | {self.label: value})
        return definition.with_metadata(annotations=annotations)

    def _is_excluded(self, ref: Ref) -> bool:
        def is_here(each: ResourceFilter) -> bool:
            return _allows(each.clusters, self.server)

        def is_match(each: ResourceFilter) -> bool:
            is_kind = not each.kinds or ref.kind in each.kinds or "*" in each.kinds
            return is_kind and _allows(each.groups, ref.group) and is_here(each)

        if any(map(is_match, self.exclusions)):
            return True
        return any(map(is_here, self.inclusions)) and not any(map(is_match, self.inclusions))


def _allows(patterns: Sequence[str], text: str) -> bool:
    return not patterns or any(matches_text(each, text) for each in patterns)
