"""Who manages a live object: all that the engine knows of Argo CD and Flux. `CONTROLLERS` has a row for each kind."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import msgspec

from moorage.manifest import kinds
from moorage.manifest.chart import HELM_NAMESPACE, HELM_RELEASE
from moorage.manifest.definition import GroupKind, Json, Ref, annotations_of, dig, labels_of, mappings_at, strings_at
from moorage.manifest.ordering import ARGO_HOOK, HELM_HOOK, items
from moorage.manifest.paths import Path

_ARGO = "argocd.argoproj.io"
TRACKING_ID = f"{_ARGO}/tracking-id"
_SKIP_RECONCILE = f"{_ARGO}/skip-reconcile"
_RESOURCE_POLICY = "helm.sh/resource-policy"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MAX_ANNOTATION_BYTES = 1 << 18
_LABELS, _ANNOTATIONS = ("metadata", "labels"), ("metadata", "annotations")


class Controller:
    """A live object that has Argo CD or Flux deploy other objects."""

    tool: ClassVar[str]
    manager: ClassVar[str]  # the field manager of its writes
    marks: ClassVar[tuple[Path, ...]] = ()  # the labels and annotations that it adds
    hook_markers: ClassVar[tuple[str, ...]] = ()
    heeds_markers: ClassVar[bool] = False  # an object's markers can tell it not to write that object

    def __init__(self, body: Json) -> None:
        self.body, self.ref = body, Ref.of(body)

    def __str__(self) -> str:
        return f"{self.tool}'s {self.ref}"

    @classmethod
    def is_own_kind(cls, kind: GroupKind) -> bool:
        """Whether objects of this kind mean nothing without the tool."""
        raise NotImplementedError

    @classmethod
    def namespace_named_by(cls, live: Json) -> str:
        """The namespace of the controller of this kind whose marks the object has. It is empty without such marks."""
        raise NotImplementedError

    @classmethod
    def takes_over(cls, live: Json) -> tuple[str, ...]:
        """The prefixes of the other field managers whose fields it removes from the object."""
        return ()

    @cached_property
    def inventory(self) -> dict[Ref, str]:
        """The objects that its status lists, each with its version."""
        return {}

    @property
    def helm_record(self) -> tuple[str, str] | None:
        """The namespace and name of Helm's record, if that is the inventory."""
        return None

    @property
    def secret_inputs(self) -> list[Ref]:
        """The Secrets whose values it writes into its objects."""
        return []

    @property
    def decrypts(self) -> bool:
        """Whether it decrypts its objects with SOPS."""
        return bool(dig(self.body, "spec", "decryption"))

    @property
    def applied_commit(self) -> str:
        """The id of the commit that Flux last applied, if its status has one."""
        found = re.search("[0-9a-f]{40,}$", str(dig(self.body, "status", "lastAppliedRevision")))
        return found[0] if found else ""

    @property
    def is_suspended(self) -> bool:
        return bool(dig(self.body, "spec", "suspend"))

    @property
    def is_remote(self) -> bool:
        """Whether its objects are on another cluster than it is."""
        return bool(dig(self.body, "spec", "kubeConfig"))

    @property
    def delay(self) -> str:
        """What has to happen before it acts on a difference, if a commit is not enough."""
        return "it is resumed" if self.is_suspended else ""

    def owns(self, live: Json) -> bool:
        """Whether the object has the marks that the controller checks before it deletes."""
        raise NotImplementedError

    def manages(self, live: Json) -> bool:
        """Whether it would undo a write to the object."""
        return Ref.of(live) in self.inventory if self.inventory else self.owns(live)

    def spares(self, live: Json, *, is_removed: bool) -> str:
        """Why it leaves the object when git drops that, or with `is_removed`, when the controller itself is deleted."""
        return ""

    def reinstalls(self, defined: Json) -> bool:
        """Whether this new definition of the controller makes it delete all its objects, and create them again."""
        return False

    @property
    def to_stop(self) -> list[str]:
        """kubectl's verb and flags that keep it from acting."""
        return ["patch", "--type=merge", "-p", '{"spec":{"suspend":true}}']

    @property
    def to_let_go(self) -> list[list[str]]:
        """The kubectl commands that remove it and leave its objects."""
        return [self.to_stop, ["delete"]]


class _Argo(Controller):
    tool = "Argo CD"

    @classmethod
    def is_own_kind(cls, kind: GroupKind) -> bool:
        return kind[0] == "argoproj.io" and kind[1] in ("Application", "ApplicationSet", "AppProject")

    @cached_property
    def inventory(self) -> dict[Ref, str]:
        entries = (each for each in mappings_at(self.body, "status", "resources") if not each.get("hook"))
        return {Ref(*(each.get(key, "") for key in Ref._fields)): each.get("version", "") for each in entries}


class Application(_Argo):
    manager = "argocd-controller"
    marks = ((*_ANNOTATIONS, TRACKING_ID), (*_ANNOTATIONS, f"{_ARGO}/installation-id"))
    hook_markers = (ARGO_HOOK, HELM_HOOK)

    @classmethod
    def namespace_named_by(cls, live: Json) -> str:
        namespace, has_namespace, _ = annotations_of(live).get(TRACKING_ID, "").partition(":")[0].partition("_")
        return "argocd" if namespace and not has_namespace else namespace

    @property
    def is_suspended(self) -> bool:
        return annotations_of(self.body).get(_SKIP_RECONCILE, "").lower() in ("true", "t", "1")

    @property
    def is_remote(self) -> bool:
        server, name = (dig(self.body, "spec", "destination", key) for key in ("server", "name"))
        return str(server).rstrip("/") != "https://kubernetes.default.svc" and name != "in-cluster"

    @property
    def delay(self) -> str:
        automated = dig(self.body, "spec", "syncPolicy", "automated")
        is_manual = automated is None or dig(automated, "enabled") is False
        return super().delay or ("someone syncs it" if is_manual else "")

    def owns(self, live: Json) -> bool:
        """Tracking by label has no annotation, and its key is a setting. A CRD is never tracked."""
        ref, names = Ref.of(live), {self.ref.name, f"{self.ref.namespace}_{self.ref.name}"}
        if not (tracking_id := annotations_of(live).get(TRACKING_ID)):
            return ref in self.inventory and ref.group_kind != kinds.CRD and bool(names & {*labels_of(live).values()})
        name, _, place = tracking_id.partition(":")
        is_a_copy = not (place.startswith(f"{ref.group}/{ref.kind}:{ref.namespace}") and place.endswith(f"/{ref.name}"))
        return name in names and not is_a_copy

    def spares(self, live: Json, *, is_removed: bool) -> str:
        if is_removed:
            finalizers = strings_at(self.body, "metadata", "finalizers")
            if not any(each.startswith(f"resources-finalizer.{_ARGO}") for each in finalizers):
                return f"{self.ref} has no resources finalizer"
            if annotations_of(live).get(_RESOURCE_POLICY) == "keep":
                return f"it has {_RESOURCE_POLICY}: keep"
        own = items(annotations_of(live).get(f"{_ARGO}/sync-options", ""))
        options = *own, *strings_at(self.body, "spec", "syncPolicy", "syncOptions")
        option = next((each for each in options if each.startswith("Delete=" if is_removed else "Prune=")), "")
        return f"the sync option {option} holds for it" if option.endswith(("=false", "=confirm")) else ""

    @property
    def untracking(self) -> dict[str, str | None]:
        """The annotations that keep it from deleting an object. The sync options serve where it tracks by a label."""
        return {TRACKING_ID: None, f"{_ARGO}/sync-options": "Prune=false,Delete=false"}

    def has_option(self, option: str) -> bool:
        return option in strings_at(self.body, "spec", "syncPolicy", "syncOptions")

    def last_applied(self, defined: Json) -> dict[str, str]:
        """The annotation from which its client-side apply learns that git has dropped a field of this object."""
        own = items(annotations_of(defined).get(f"{_ARGO}/sync-options", ""))
        is_server_side = self.has_option("ServerSideApply=true") and "ServerSideApply=false" not in own
        text = msgspec.json.encode(defined)
        is_too_large = len(text) + len(msgspec.json.encode(annotations_of(defined))) > _MAX_ANNOTATION_BYTES
        return {} if is_server_side or "ServerSideApply=true" in own or is_too_large else {_LAST_APPLIED: text.decode()}

    @property
    def to_stop(self) -> list[str]:
        return ["annotate", "--overwrite", f"{_SKIP_RECONCILE}=true"]

    @property
    def to_let_go(self) -> list[list[str]]:
        return [["patch", "--type=merge", "-p", '{"metadata":{"finalizers":null}}'], ["delete"]]


class ApplicationSet(_Argo):
    manager = "argocd-applicationset-controller"

    @classmethod
    def namespace_named_by(cls, live: Json) -> str:
        return Ref.of(live).namespace if _sets_owning(live) else ""

    def owns(self, live: Json) -> bool:
        return self.ref in _sets_owning(live)

    def spares(self, live: Json, *, is_removed: bool) -> str:
        policy = dig(self.body, "spec", "syncPolicy", "applicationsSync")
        never_deletes = policy in ("create-only", "create-update")
        return f"{self.ref} has applicationsSync: {policy}" if never_deletes and not is_removed else ""

    @property
    def to_stop(self) -> list[str]:
        return ["delete", "--cascade=orphan"]

    @property
    def to_let_go(self) -> list[list[str]]:
        return [self.to_stop]


class _Flux(Controller):
    tool = "Flux"
    group: ClassVar[str]

    @classmethod
    def is_own_kind(cls, kind: GroupKind) -> bool:
        return kind[0].endswith((".toolkit.fluxcd.io", ".extensions.fluxcd.io")) or kind[0] == "fluxcd.controlplane.io"

    @classmethod
    def namespace_named_by(cls, live: Json) -> str:
        return labels_of(live).get(f"{cls.group}/namespace", "")

    @property
    def secret_inputs(self) -> list[Ref]:
        spec = self.body.get("spec")
        inputs = *mappings_at(spec, "postBuild", "substituteFrom"), *mappings_at(spec, "valuesFrom")
        names = (str(each.get("name")) for each in inputs if each.get("kind") == "Secret")
        return [Ref(*kinds.SECRET, self.ref.namespace, name) for name in names]

    def owns(self, live: Json) -> bool:
        name = labels_of(live).get(f"{self.group}/name")
        return (self.namespace_named_by(live), name) == (self.ref.namespace, self.ref.name)


class Kustomization(_Flux):
    group = "kustomize.toolkit.fluxcd.io"
    manager = "kustomize-controller"
    marks = ((*_LABELS, f"{group}/name"), (*_LABELS, f"{group}/namespace"))
    heeds_markers = True

    @classmethod
    def takes_over(cls, live: Json) -> tuple[str, ...]:
        return () if any(cls._markers(live, ssa="merge")) else ("kubectl", "before-first-apply")

    @cached_property
    def inventory(self) -> dict[Ref, str]:
        """An id is NAMESPACE_NAME_GROUP_KIND, with `__` for a colon in the name."""
        found = {}
        for entry in mappings_at(self.body, "status", "inventory", "entries"):
            namespace, _, rest = str(entry.get("id")).partition("_")
            rest, _, kind = rest.rpartition("_")
            name, _, group = rest.rpartition("_")
            found[Ref(group, kind, namespace, name.replace("__", ":"))] = str(entry.get("v")).rpartition("/")[2]
        return found

    def manages(self, live: Json) -> bool:
        return super().manages(live) and not any(self._markers(live, reconcile="disabled", ssa="ignore"))

    def spares(self, live: Json, *, is_removed: bool) -> str:
        policy = dig(self.body, "spec", "deletionPolicy") or "MirrorPrune"
        if is_removed and self.is_suspended:
            return f"{self.ref} is suspended"
        if is_removed and policy == "Orphan":
            return f"{self.ref} has deletionPolicy: Orphan"
        if is_removed and policy == "MirrorPrune" and not dig(self.body, "spec", "prune"):
            return f"{self.ref} does not prune"
        markers = self._markers(live, prune="disabled", reconcile="disabled", ssa="ignore")
        return next((f"it has {marker}" for marker in markers), "")

    @classmethod
    def _markers(cls, live: Json, **wanted: str) -> Iterator[str]:
        for markers in labels_of(live), annotations_of(live):
            for name, value in wanted.items():
                if markers.get(key := f"{cls.group}/{name}", "").lower() == value:
                    yield f"{key}: {markers[key]}"


class HelmRelease(_Flux):
    group = "helm.toolkit.fluxcd.io"
    manager = "helm-controller"
    marks = (
        *((*_LABELS, f"{group}/name"), (*_LABELS, f"{group}/namespace"), (*_LABELS, "app.kubernetes.io/managed-by")),
        *((*_ANNOTATIONS, HELM_RELEASE), (*_ANNOTATIONS, HELM_NAMESPACE)),
    )
    hook_markers = (HELM_HOOK,)

    @property
    def helm_record(self) -> tuple[str, str] | None:
        latest = next(iter(mappings_at(self.body, "status", "history")), None)
        namespace = dig(self.body, "status", "storageNamespace") or self._target(self.body)[0]
        return namespace, str(latest["name"]) if latest else self._target(self.body)[2]

    @property
    def delay(self) -> str:
        corrects_drift = dig(self.body, "spec", "driftDetection", "mode") == "enabled"
        return super().delay or ("" if corrects_drift else "its chart or its values change")

    def spares(self, live: Json, *, is_removed: bool) -> str:
        if is_removed and self.is_suspended:
            return f"{self.ref} is suspended"
        return f"it has {_RESOURCE_POLICY}: keep" if annotations_of(live).get(_RESOURCE_POLICY) == "keep" else ""

    def reinstalls(self, defined: Json) -> bool:
        old, new = (dig(each, "spec", "chart", "spec", "chart") for each in (self.body, defined))
        is_renamed = old and new and str(old).rpartition("/")[2] != str(new).rpartition("/")[2]
        is_in_place = dig(defined, "spec", "upgrade", "chartNameChangeStrategy") == "InPlaceUpdate"
        return self._target(defined) != self._target(self.body) or bool(is_renamed and not is_in_place)

    def _target(self, body: Json) -> tuple[str, str, str]:
        """The namespace of Helm's record, and the namespace and name of the release."""
        storage, target, name = (dig(body, "spec", k) for k in ("storageNamespace", "targetNamespace", "releaseName"))
        name = name or (f"{target}-{self.ref.name}" if target else self.ref.name)
        return storage or self.ref.namespace, target or self.ref.namespace, name


APPLICATION_SET = ("argoproj.io", "ApplicationSet")

CONTROLLERS: dict[GroupKind, type[Controller]] = {
    ("argoproj.io", "Application"): Application,
    APPLICATION_SET: ApplicationSet,
    (Kustomization.group, "Kustomization"): Kustomization,
    (HelmRelease.group, "HelmRelease"): HelmRelease,
}


def controller_of(live: Json) -> Controller:
    return CONTROLLERS[Ref.of(live).group_kind](live)


def _sets_owning(live: Json) -> list[Ref]:
    """The ApplicationSets among the object's owners."""
    owners = (each for each in mappings_at(live, "metadata", "ownerReferences") if each["kind"] == APPLICATION_SET[1])
    return [Ref(*APPLICATION_SET, Ref.of(live).namespace, each["name"]) for each in owners]
