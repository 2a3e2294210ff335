"""The edges that the objects themselves imply. Each rule is a function from the objects to edges."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from moorage.graph import admission
from moorage.graph.index import Index, aggregated, crds_named, template_of
from moorage.graph.model import Edge, Wait, barrier, join
from moorage.graph.network import network_policies
from moorage.manifest import kinds, products
from moorage.manifest.definition import Definition, GroupKind, Ref, dig, labels_of, mappings_at
from moorage.manifest.references import REFERRING, account_of, bound_accounts, made_secret, references

Rule = Callable[[Index], Iterable[Edge]]


def namespaces(index: Index) -> Iterator[Edge]:
    present = {namespace.ref.name: namespace.ref for namespace in index.of(kinds.NAMESPACE)}
    for ref in index.by_ref:
        if namespace := present.get(ref.namespace):
            yield Edge(namespace, ref, Wait.EXISTS, "lives in it", True)


def custom_kinds(index: Index) -> Iterator[Edge]:
    for group_kind, crd in index.crds.items():
        for instance in index.of(group_kind):
            yield Edge(crd.ref, instance.ref, Wait.READY, "is of the kind that it defines", True)


def named_objects(index: Index) -> Iterator[Edge]:
    """What an object names must exist. An issuer must be ready, and so must a Certificate whose Secret is used."""
    awaited = (group_kind for group_kind, made in products.SECRET_MAKERS.items() if made.awaited)
    makers = {made_secret(maker): maker.ref for maker in index.of(*awaited)}
    for definition in index.of(*REFERRING):
        ref, met = definition.ref, set()
        for target, why, _, ready in references(definition):
            if target in met:
                continue
            met.add(target)
            if target in index.by_ref:
                yield Edge(target, ref, Wait.READY if ready else Wait.EXISTS, why)
            # An Ingress doesn't wait: it may be how the certificate's challenge is answered.
            if target in makers and ref.group_kind != kinds.INGRESS:
                yield Edge(makers[target], ref, Wait.READY, f"needs the Secret {target.name} that it makes")


def limits(index: Index) -> Iterator[Edge]:
    """Quotas and limit ranges go first, since nothing names them and what is made before them escapes them."""
    pods, claims = _by_namespace(index.workloads), _by_namespace(index.of(kinds.CLAIM))
    for namespace, policies in _by_namespace(index.of(*kinds.LIMITS)).items():
        subjects = pods[namespace] + claims[namespace]
        yield from join(policies, barrier("limits", namespace), subjects, Wait.EXISTS, "is limited by it")


def default_classes(index: Index) -> Iterator[Edge]:
    users: dict[GroupKind, Iterator[Definition]] = {  # searched only where there is a default
        kinds.STORAGE_CLASS: filter(_claims_default_storage, index.of(kinds.CLAIM, *kinds.POD_TEMPLATES)),
        kinds.PRIORITY_CLASS: (w for w in index.workloads if not dig(template_of(w), "spec", "priorityClassName")),
        kinds.INGRESS_CLASS: (i for i in index.of(kinds.INGRESS) if not dig(i.body, "spec", "ingressClassName")),
    }
    for group_kind, using in users.items():
        if defaults := [found.ref for found in index.of(group_kind) if _is_default(found)]:
            gate, children = barrier(f"default {group_kind[1]}"), [user.ref for user in using]
            yield from join(defaults, gate, children, Wait.EXISTS, "gets it by default")


def permissions(index: Index) -> Iterator[Edge]:
    """A workload starts with its rights in place, and with the kinds that those rights name being served."""
    running_as = defaultdict[Ref, list[Ref]](list)
    for workload in index.workloads:
        running_as[account_of(workload)].append(workload.ref)
    bindings, holders = defaultdict[Ref, list[Ref]](list), defaultdict[Ref, dict[Ref, None]](dict)
    for binding in index.of(*kinds.BINDINGS):
        for account in filter(running_as.__contains__, dict.fromkeys(bound_accounts(binding))):
            bindings[account].append(binding.ref)
            for role in references(binding):
                holders[role.target].update(dict.fromkeys(running_as[account]))
    for account, workloads in running_as.items():
        gate = barrier(f"rights of {account.name}", account.namespace)
        yield from join(bindings[account], gate, workloads, Wait.EXISTS, "gets its rights from it")
        if account.name == "default" and account in index.by_ref:
            yield from (Edge(account, workload, Wait.EXISTS, "runs as it") for workload in workloads)
    for ref, holding in holders.items():
        if found := index.by_ref.get(ref):
            parts = aggregated(found, index)
            yield from (Edge(part.ref, ref, Wait.EXISTS, "aggregates its rules") for part in parts)
            gate = barrier(f"kinds of {ref.kind} {ref.name}", ref.namespace)
            crds = crds_named([found, *parts], index)
            yield from join(crds, gate, list(holding), Wait.READY, f"may use its kind, says {ref.kind} {ref.name}")


def controllers(index: Index) -> Iterator[Edge]:
    for name, controller in products.CONTROLLERS.items():
        if served := [found.ref for found in index.of(*controller.kinds)]:
            running = [found.ref for found in index.of(kinds.DEPLOYMENT) if _runs(found, name, controller.image)]
            yield from join(running, barrier(name), served, Wait.READY, "is handled by it")


REQUIRED: tuple[Rule, ...] = (namespaces, custom_kinds)
# Strongest first. Webhooks come last, so that a backend and all that it needs never wait on their own webhook.
OPTIONAL: tuple[Rule, ...] = (
    named_objects,
    limits,
    network_policies,
    default_classes,
    permissions,
    controllers,
    admission.backends,
    admission.injected_authorities,
    admission.aggregated_apis,
    admission.guarded_objects,
)


def _by_namespace(definitions: Iterable[Definition]) -> defaultdict[str, list[Ref]]:
    grouped = defaultdict[str, list[Ref]](list)
    for definition in definitions:
        grouped[definition.ref.namespace].append(definition.ref)
    return grouped


def _is_default(found: Definition) -> bool:
    marker = found.annotations.get(f"{found.ref.kind.lower()}.kubernetes.io/is-default-class")
    return marker == "true" or found.body.get("globalDefault") is True


def _claims_default_storage(user: Definition) -> bool:
    volumes = mappings_at(template_of(user), "spec", "volumes")
    claims = [
        user.body if user.ref.group_kind == kinds.CLAIM else None,
        *mappings_at(user.body, "spec", "volumeClaimTemplates"),
        *(dig(volume, "ephemeral", "volumeClaimTemplate") for volume in volumes),
    ]
    return any(claim and dig(claim, "spec", "storageClassName") is None for claim in claims)


def _runs(deployment: Definition, name: str, image: str) -> bool:
    template = template_of(deployment)
    labels = labels_of(template)
    return name in (labels.get("app"), labels.get("app.kubernetes.io/name")) or any(
        re.search(image, str(container.get("image"))) for container in mappings_at(template, "spec", "containers")
    )
