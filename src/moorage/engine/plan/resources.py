"""Which resource serves each kind: the cluster's own, or one that the release itself brings."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from moorage.errors import ClusterError, InputError, MoorageError, did_you_mean
from moorage.kube.discovery import Discovery, Resource
from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind, has_nulls, served_versions
from moorage.manifest.definition import Definition, GroupKind, Ref, dig
from moorage.manifest.markers import policy_of, read_markers
from moorage.manifest.ordering import Ordering
from moorage.manifest.scope import is_namespaced_offline
from moorage.manifest.versions import removal


def scopes(discovery: Discovery, definitions: Sequence[Definition]) -> Callable[[GroupKind], bool]:
    """Return a function that says whether a kind is namespaced."""
    served = {resource.group_kind: resource.namespaced for resource in discovery.resources}
    otherwise = is_namespaced_offline(definitions)
    return lambda kind: served[kind] if kind in served else otherwise(kind)


class Resources:
    def __init__(
        self,
        discovery: Discovery,
        definitions: Sequence[Definition],
        *,
        to_read: bool = False,
        siblings: Sequence[Definition] = (),
        has_needs: bool = False,
    ) -> None:
        """With `to_read`, a kind that is no longer served is no error: its objects are missing, or unknown.

        `siblings` holds the CRDs and APIServices of the other releases in the run.
        """
        self.discovery, self._to_read, self._has_needs = discovery, to_read, has_needs
        self._definitions = definitions
        known = (*siblings, *definitions)
        crds = [d for d in known if d.ref.group_kind == kinds.CRD]
        self.crds = {defined_kind(d.body): d.body for d in crds if not policy_of(d.body).external}
        self._promised = {dig(d.body, "spec", "group") for d in known if d.ref.group_kind == kinds.API_SERVICE}
        self._promised |= {d.ref.name.partition(".")[2] for d in crds if policy_of(d.body).external}
        self.hoped_for: set[Ref] = set()  # nothing declares their kinds, but what they wait for may register them
        self.by_ref = {definition.ref: self._resource(definition) for definition in definitions}

    def schemas_needed(self, definitions: Iterable[Definition]) -> set[Resource]:
        """The custom kinds whose CRD has to be read from the cluster, to tell about a null or a status."""
        return {
            resource
            for definition in definitions
            if (resource := self.by_ref[definition.ref]).group not in kinds.BUILT_IN_GROUPS
            and resource.plural
            and resource.group_kind not in self.crds
            and (not resource.has_status or has_nulls(definition.body))
        }

    def served_crds(self) -> frozenset[str]:
        """Return the release's CRDs that are served in any version, since a borrowed one may have other versions."""
        return frozenset(
            crd["metadata"]["name"]
            for kind, crd in self.crds.items()
            if Ref.of(crd)._replace(namespace="") in self.by_ref
            and (self.discovery.find(*kind) or not served_versions(crd))
        )

    def outside(self, ref: Ref, namespace: str) -> tuple[Ref, Resource]:
        """Resolve an object outside the release, which the user may have named without its API group."""
        known = self.discovery.resources
        named = [r for r in known if r.kind.lower() == ref.kind.lower() and ref.group in (r.group, "?")]
        if found := next(iter(named), None):
            home = (ref.namespace or namespace) if found.namespaced else ""
            return Ref(found.group, found.kind, home, ref.name), found
        for (group, kind), crd in self.crds.items():
            if kind.lower() == ref.kind.lower() and ref.group in (group, "?"):
                version, plural = next(iter(served_versions(crd)), ""), dig(crd, "spec", "names", "plural")
                return ref._replace(group=group, kind=kind), Resource(group, version, kind, plural, bool(ref.namespace))
        hint = did_you_mean(ref.kind, (r.kind for r in known))
        raise InputError(f"the release depends on {ref}, but the cluster has no kind {ref.kind}{hint}")

    def _resource(self, definition: Definition) -> Resource:
        (group, kind), version = definition.ref.group_kind, definition.version
        if found := self.discovery.find(group, kind, version):
            return found
        namespaced = bool(definition.ref.namespace)
        if (crd := self.crds.get((group, kind))) and version in served_versions(crd):
            return Resource(group, version, kind, dig(crd, "spec", "names", "plural"), namespaced)
        may_come = group in self._promised or self._has_needs or self.follows_others(definition)
        if not crd and group not in kinds.BUILT_IN_GROUPS and may_come:
            if group not in self._promised:
                self.hoped_for.add(definition.ref)
            return Resource(group, version, kind, "", namespaced)
        if self._to_read:
            return self.discovery.find(group, kind) or Resource(group, version, kind, "", namespaced)
        raise self.not_served(definition)

    def not_served(self, definition: Definition) -> MoorageError:
        (group, kind), api_version = definition.ref.group_kind, definition.body["apiVersion"]
        if why := self.discovery.unavailable.get(group):
            return ClusterError(f"{definition!r} needs the API group {group}, which is unavailable: {why}")
        return InputError(f"{definition!r}: the cluster has no {kind} in {api_version}{self._hint(definition)}")

    def follows_others(self, definition: Definition) -> bool:
        """Whether its markers put the object after other objects, one of which may register its kind."""
        ordering = read_markers(definition.body)[1]
        moments = ordering.moments or ()
        is_late = any(moment.startswith("post-") for moment in moments) or _stage(ordering) > self._first_stage
        return is_late or bool(ordering.prerequisites or ordering.rules)

    @cached_property
    def _first_stage(self) -> tuple[int, bool, int]:
        """The earliest stage that makes pods."""
        workloads = (d for d in self._definitions if d.ref.group_kind in kinds.POD_TEMPLATES)
        return min((_stage(read_markers(d.body)[1]) for d in workloads), default=(1, True, 0))

    def _hint(self, definition: Definition) -> str:
        group, kind = definition.ref.group_kind
        if removed := removal(definition.body["apiVersion"], kind):
            return f"; use {removed.replacement}"
        if crd := self.crds.get((group, kind)):
            return f"; its CRD serves {', '.join(served_versions(crd)) or 'no version'}"
        if elsewhere := sorted(r.api_version for r in self.discovery.resources if r.kind == kind):
            return f"; it serves that kind as {' and '.join(elsewhere)}"
        siblings = [r.kind for r in self.discovery.resources if r.group == group]
        siblings += [k for g, k in self.crds if g == group]
        return did_you_mean(kind, siblings) or "; add its CRD to the release, or install that first"


def _stage(ordering: Ordering) -> tuple[int, bool, int]:
    is_pre_hook = any(moment in ("pre-install", "pre-upgrade") for moment in ordering.moments or ())
    return ordering.phase, not is_pre_hook, ordering.wave
