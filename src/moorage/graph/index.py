"""The objects of a graph, arranged for the look-ups that rules make: by kind, by label and by rights."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from moorage.manifest import kinds
from moorage.manifest.crds import defined_kind
from moorage.manifest.definition import Definition, GroupKind, Json, Ref, labels_of, mapping_at, mappings_at, strings_at
from moorage.manifest.references import account_of, bound_accounts, references
from moorage.manifest.selectors import matches

_RUN_TO_AN_END = (kinds.JOB, kinds.CRON_JOB)


class Index:
    """Every listing keeps the order that the definitions came in."""

    def __init__(self, definitions: Iterable[Definition]) -> None:
        self.by_ref = {definition.ref: definition for definition in definitions}
        self.by_kind: dict[GroupKind, list[Definition]] = {}
        for ref, definition in self.by_ref.items():
            self.by_kind.setdefault(ref[:2], []).append(definition)

    def of(self, *group_kinds: GroupKind) -> Iterator[Definition]:
        for group_kind in group_kinds:
            yield from self.by_kind.get(group_kind, ())

    @cached_property
    def workloads(self) -> list[Definition]:
        """Whatever makes pods, and Pods themselves."""
        return list(self.of(*kinds.POD_TEMPLATES))

    @cached_property
    def crds(self) -> dict[GroupKind, Definition]:
        """Each CRD, by the kind that it defines."""
        return {defined_kind(crd.body): crd for crd in self.of(kinds.CRD)}

    def behind(self, service: Ref) -> list[Ref]:
        """The workloads whose pods serve a Service. Charts give their Jobs the same labels, but those serve nothing."""
        selector = mapping_at(self.by_ref[service].body, "spec", "selector") if service in self.by_ref else {}
        if not selector:
            return []
        holders = [self._labelled.get((service.namespace, key, str(value)), {}) for key, value in selector.items()]
        return [ref for ref in min(holders, key=len) if all(ref in others for others in holders)]

    @cached_property
    def _labelled(self) -> dict[tuple[str, str, str], dict[Ref, None]]:
        labelled = defaultdict[tuple[str, str, str], dict[Ref, None]](dict)
        for workload in self.workloads:
            if workload.ref.group_kind not in _RUN_TO_AN_END:
                for key, value in labels_of(template_of(workload)).items():
                    labelled[workload.ref.namespace, key, str(value)][workload.ref] = None
        return labelled


def template_of(workload: Definition) -> Json:
    return kinds.pod_template(workload.ref.group_kind, workload.body)


def aggregated(role: Definition, index: Index) -> list[Definition]:
    """The roles whose rules this one takes on."""
    if not (selectors := mappings_at(role.body, "aggregationRule", "clusterRoleSelectors")):
        return []
    others = (other for other in index.of(kinds.CLUSTER_ROLE) if other is not role)
    return [other for other in others if any(matches(selector, other.labels) for selector in selectors)]


def crds_named(roles: Iterable[Definition], index: Index) -> list[Ref]:
    """The CRDs whose kinds these roles name. A role over every group names none."""
    named: dict[Ref, None] = {}
    for rule in (rule for role in roles for rule in mappings_at(role.body, "rules")):
        plurals = [resource.partition("/")[0] for resource in strings_at(rule, "resources")]
        for group in strings_at(rule, "apiGroups"):
            if "*" in plurals:
                named.update((crd.ref, None) for (defined, _), crd in index.crds.items() if defined == group)
            named.update((Ref(*kinds.CRD, "", f"{plural}.{group}"), None) for plural in plurals)
    return [crd for crd in named if crd in index.by_ref]


def possible_controllers(index: Index, group: str, plural: str) -> list[Ref]:
    """The workloads that may control a resource: all but those whose roles are known, and leave it out."""
    roles = defaultdict[Ref, list[Definition | None]](list)
    for binding in index.of(*kinds.BINDINGS):
        for account in bound_accounts(binding):
            roles[account] += (index.by_ref.get(role.target) for role in references(binding))

    def may_cover(role: Definition | None) -> bool:
        if role is None or role.body.get("aggregationRule"):
            return True
        return any(
            {"*", group}.intersection(strings_at(rule, "apiGroups"))
            and {"*", plural}.intersection(name.partition("/")[0] for name in strings_at(rule, "resources"))
            for rule in mappings_at(role.body, "rules")
        )

    return [w.ref for w in index.workloads if any(map(may_cover, roles.get(account_of(w), [None])))]
