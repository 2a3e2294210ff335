"""A workload starts once the NetworkPolicies that select its pods exist."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from moorage.graph.index import Index, template_of
from moorage.graph.model import Edge, Wait, barrier, join
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref, dig, labels_of, mapping_at, mappings_at, strings_at
from moorage.manifest.selectors import matches

NETWORK_POLICY = ("networking.k8s.io", "NetworkPolicy")
MOST_ORDINALS = 20  # of a StatefulSet's pods, for a policy that singles one out

_Pod = tuple[Ref, Mapping[str, str]]  # a workload, and the labels of a pod that it makes
_Pods = defaultdict[tuple[str, ...], list[_Pod]]  # by namespace; by that and a label's key; and by those and its value


def network_policies(index: Index) -> Iterator[Edge]:
    """The edges from policies to workloads. Those with one selector share a barrier, as many select everything."""
    alike = defaultdict[tuple[str, str], list[Definition]](list)
    for policy in index.of(NETWORK_POLICY):
        selector = mapping_at(policy.body, "spec", "podSelector")
        alike[policy.ref.namespace, repr([item for item in selector.items() if item[1]])].append(policy)
    if not alike:
        return
    pods: _Pods = defaultdict(list)
    for workload in index.workloads:
        for labels in _pod_labels(workload):
            for key in (), *((key,) for key in labels), *((key, str(value)) for key, value in labels.items()):
                pods[workload.ref.namespace, *key].append((workload.ref, labels))
    for (namespace, _), policies in alike.items():
        selector = mapping_at(policies[0].body, "spec", "podSelector")
        selected = {ref: None for ref, labels in _candidates(pods, namespace, selector) if matches(selector, labels)}
        gate = barrier(f"network policies like {policies[0].ref.name}", namespace)
        refs = [policy.ref for policy in policies]
        yield from join(refs, gate, list(selected), Wait.EXISTS, "has its traffic ruled by it")


def _pod_labels(workload: Definition) -> list[Mapping[str, str]]:
    """The labels of the workload's pods, with those that its controller adds and that can be known beforehand."""
    labels, name = dict(labels_of(template_of(workload))), workload.ref.name
    if workload.ref.group_kind == kinds.JOB:
        return [labels | {"job-name": name, "batch.kubernetes.io/job-name": name}]
    if workload.ref.group_kind != kinds.STATEFUL_SET:
        return [labels]
    replicas = dig(workload.body, "spec", "replicas")
    return [
        labels | {"statefulset.kubernetes.io/pod-name": f"{name}-{n}", "apps.kubernetes.io/pod-index": str(n)}
        for n in range(min(max(replicas, 1), MOST_ORDINALS) if isinstance(replicas, int) else 1)
    ]


def _candidates(pods: _Pods, namespace: str, selector: Json) -> Iterator[_Pod]:
    """The pods that meet the selector's narrowest requirement. Trying each policy on every pod would be quadratic."""
    choices = [[pods[namespace, key, str(value)]] for key, value in mapping_at(selector, "matchLabels").items()]
    for expression in mappings_at(selector, "matchExpressions"):
        key = str(expression.get("key"))
        if expression.get("operator") == "In":
            choices.append([pods[namespace, key, value] for value in strings_at(expression, "values")])
        elif expression.get("operator") == "Exists":
            choices.append([pods[namespace, key]])
    narrowest = min(choices, key=lambda lists: sum(map(len, lists)), default=[pods[(namespace,)]])
    return (pod for each in narrowest for pod in each)
