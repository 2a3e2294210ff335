"""What the roles and bindings in a set of objects let its workloads do."""

from collections import defaultdict
from collections.abc import Iterable

from moorage.graph.index import Index, strings_at
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Ref, mappings_at
from moorage.manifest.references import account_of, bound_accounts, references
from moorage.manifest.selectors import matches


def aggregated(role: Definition, index: Index) -> list[Definition]:
    """The roles whose rules this one takes on."""
    if not (selectors := mappings_at(role.body, "aggregationRule", "clusterRoleSelectors")):
        return []
    others = (other for other in index.of(kinds.CLUSTER_ROLE) if other is not role)
    return [other for other in others if any(matches(selector, other.labels) for selector in selectors)]


def crds_named(roles: Iterable[Definition], index: Index) -> list[Ref]:
    """A role over every group names nothing."""
    named: dict[Ref, None] = {}
    for rule in (rule for role in roles for rule in mappings_at(role.body, "rules")):
        plurals = [resource.partition("/")[0] for resource in strings_at(rule, "resources")]
        for group in strings_at(rule, "apiGroups"):
            if "*" in plurals:
                named.update((crd.ref, None) for (defined, _), crd in index.crds.items() if defined == group)
            named.update((Ref(*kinds.CRD, "", f"{plural}.{group}"), None) for plural in plurals)
    return [crd for crd in named if crd in index.by_ref]


def possible_controllers(index: Index, group: str, plural: str) -> list[Ref]:
    """Every workload but those whose roles are all here, and leave this resource out."""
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
