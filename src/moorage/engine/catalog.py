"""Which resource serves each kind: the cluster's own, or one that the release itself brings."""

from collections.abc import Callable, Sequence

from moorage.engine.refusals import is_forbidden
from moorage.engine.session import Session
from moorage.errors import ClusterError, InputError, did_you_mean
from moorage.kube.discovery import Discovery, Resource
from moorage.kube.errors import Unreachable
from moorage.kube.resources import CRDS
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind, served_versions
from moorage.manifest.definition import Definition, GroupKind, Json, Ref, dig
from moorage.manifest.lint import replacement
from moorage.manifest.scope import is_namespaced_offline


def scopes(discovery: Discovery, definitions: Sequence[Definition]) -> Callable[[GroupKind], bool]:
    """Whether a kind is namespaced."""
    served = {resource.group_kind: resource.namespaced for resource in discovery.resources}
    otherwise = is_namespaced_offline(definitions)
    return lambda kind: served[kind] if kind in served else otherwise(kind)


def readable(discovery: Discovery, group_kind: GroupKind, version: str | None) -> Resource | None:
    """Where to read objects of this kind today; any version will do. None means that there can be none."""
    found = discovery.find(*group_kind, version) or discovery.find(*group_kind)
    if not found and (why := discovery.unavailable.get(group_kind[0])):
        raise Unreachable(f"the API group {group_kind[0]} is unavailable: {why}")
    return found


async def resolve(session: Session, resource: Resource) -> Resource:
    """The resource, looked up again if only running the release could bring it about."""
    if resource.plural:
        return resource
    if not (found := session.discovery.find(*resource.group_kind, resource.version)):
        session.discovery = await session.client.discover()
    if not (found := found or session.discovery.find(*resource.group_kind, resource.version)):
        raise Unreachable(f"the cluster does not serve {resource.kind} in {resource.api_version} yet")
    return found


class Catalog:
    def __init__(self, session: Session, definitions: Sequence[Definition], *, to_read: bool = False) -> None:
        """With `to_read`, a kind that is no longer served is no error: its objects are missing, or unknown."""
        self._session, self._discovery, self._to_read = session, session.discovery, to_read
        self._crds = {defined_kind(d.body): d.body for d in definitions if d.ref.group_kind == kinds.CRD}
        self._promised = {dig(d.body, "spec", "group") for d in definitions if d.ref.group_kind == kinds.API_SERVICE}

    def resource(self, definition: Definition) -> Resource:
        """Where to write it. The plural is empty if that is not known until its prerequisites run."""
        (group, kind), version = definition.ref.group_kind, definition.version
        if found := self._discovery.find(group, kind, version):
            return found
        namespaced = bool(definition.ref.namespace)
        if (crd := self._crds.get((group, kind))) and version in served_versions(crd):
            return Resource(group, version, kind, dig(crd, "spec", "names", "plural"), namespaced)
        may_come = group in self._promised or "moorage.dev/depends-on" in definition.annotations
        if may_come and not crd and group not in kinds.BUILT_IN_GROUPS:
            return Resource(group, version, kind, "", namespaced)
        if self._to_read:
            return self._discovery.find(group, kind) or Resource(group, version, kind, "", namespaced)
        if why := self._discovery.unavailable.get(group):
            raise ClusterError(f"{definition!r} needs the API group {group}, which is unavailable: {why}")
        api_version = definition.body["apiVersion"]
        raise InputError(f"{definition!r}: the cluster has no {kind} in {api_version}{self._hint(definition)}")

    def existing(self, ref: Ref) -> tuple[Ref, Resource]:
        """An object outside the release, which the user may have named by its kind alone."""
        known = self._discovery.resources
        named = [r for r in known if r.kind.lower() == ref.kind.lower() and ref.group in (r.group, "?")]
        if found := next(iter(named), None):
            namespace = (ref.namespace or self._session.namespace) if found.namespaced else ""
            return Ref(found.group, found.kind, namespace, ref.name), found
        for (group, kind), crd in self._crds.items():
            if kind.lower() == ref.kind.lower() and ref.group in (group, "?"):
                version, plural = next(iter(served_versions(crd)), ""), dig(crd, "spec", "names", "plural")
                return ref._replace(group=group, kind=kind), Resource(group, version, kind, plural, bool(ref.namespace))
        hint = did_you_mean(ref.kind, (r.kind for r in known))
        raise InputError(f"the release depends on {ref}, but the cluster has no kind {ref.kind}{hint}")

    async def crd(self, resource: Resource) -> Json | None:
        """The kind's CRD: the release's, else the cluster's if the account may read it."""
        if resource.group_kind in self._crds or resource.group in kinds.BUILT_IN_GROUPS or not resource.plural:
            return self._crds.get(resource.group_kind)
        try:
            return await self._session.client.get(CRDS, "", f"{resource.plural}.{resource.group}")
        except ClusterError as error:
            if is_forbidden(error):
                return None
            raise

    def defines(self, resource: Resource) -> bool:
        return resource.group_kind in self._crds

    def _hint(self, definition: Definition) -> str:
        group, kind = definition.ref.group_kind
        if newer := replacement(definition.body["apiVersion"], kind):
            return f"; use {newer}"
        if crd := self._crds.get((group, kind)):
            return f"; its CRD serves {', '.join(served_versions(crd)) or 'no version'}"
        if elsewhere := sorted(r.api_version for r in self._discovery.resources if r.kind == kind):
            return f"; it serves that kind as {' and '.join(elsewhere)}"
        siblings = [r.kind for r in self._discovery.resources if r.group == group]
        siblings += [k for g, k in self._crds if g == group]
        return did_you_mean(kind, siblings) or "; add its CRD to the release, or install that first"
