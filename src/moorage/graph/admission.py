"""The edges around what the API server calls: admission webhooks, conversion webhooks and aggregated APIs."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from moorage.graph.index import Index, template_of
from moorage.graph.model import Edge, Wait, barrier, join
from moorage.manifest import kinds, products
from moorage.manifest.definition import (
    Definition,
    GroupKind,
    Json,
    Ref,
    dig,
    labels_of,
    mapping_at,
    mappings_at,
    strings_at,
)
from moorage.manifest.references import called_services
from moorage.manifest.selectors import matches

# Mutating ones first: where two webhooks match each other's backends, a missed sidecar costs more than a missed check.
CONFIGURATIONS = tuple(sorted(kinds.WEBHOOKS))
_NAME_LABEL = "kubernetes.io/metadata.name"


class _Request(NamedTuple):
    """All that a webhook's rules look at."""

    group: str
    version: str
    plural: str
    namespaced: bool
    operations: frozenset[str]


_WRITE = frozenset({"CREATE", "UPDATE", "*"})
_NEW_POD = _Request("", "v1", "pods", True, frozenset({"CREATE", "*"}))


def backends(index: Index) -> Iterator[Edge]:
    """Nothing that makes the API server call a Service is made before the Service can answer."""
    for caller in index.of(*CONFIGURATIONS, kinds.API_SERVICE):
        for service in _services(caller):
            yield from _after_service(service, [caller.ref], "calls it", index)
    # The CRD itself never waits: its controller cannot start without it.
    for group_kind, crd in index.crds.items():
        instances = [instance.ref for instance in index.of(group_kind)]
        for service in _services(crd):
            yield from _after_service(service, instances, "is converted between versions by it", index)


def injected_authorities(index: Index) -> Iterator[Edge]:
    for caller in index.of(*CONFIGURATIONS, kinds.API_SERVICE):
        for key, group_kind in products.CA_SOURCES.items():
            namespace, _, name = str(caller.annotations.get(key)).partition("/")
            if (source := Ref(*group_kind, namespace, name)) in index.by_ref:
                yield Edge(source, caller.ref, Wait.READY, "takes its CA from it")


def aggregated_apis(index: Index) -> Iterator[Edge]:
    for api in index.of(kinds.API_SERVICE):
        group, version = dig(api.body, "spec", "group"), dig(api.body, "spec", "version")
        for served in index.of(*(group_kind for group_kind in index.by_kind if group_kind[0] == group)):
            if served.version == version:
                yield Edge(api.ref, served.ref, Wait.READY, "is served by it")


def guarded_objects(index: Index) -> Iterator[Edge]:
    """Each object waits until the webhooks that would see it, or see its pods, answer."""
    hooks = [(made.ref, hook) for made in index.of(*CONFIGURATIONS) for hook in mappings_at(made.body, "webhooks")]
    if not hooks:
        return
    guarded: dict[Ref, dict[Ref, str]] = {configuration: {} for configuration, _ in hooks}

    @cache
    def by_rules(request: _Request) -> list[tuple[Ref, Json]]:
        return [(configuration, hook) for configuration, hook in hooks if _has_rule(hook, request)]

    @cache
    def by_namespace(request: _Request, namespace: str) -> list[tuple[Ref, Json]]:
        return [
            (configuration, mapping_at(hook, "objectSelector"))
            for configuration, hook in by_rules(request)
            if not namespace or _selects_namespace(mapping_at(hook, "namespaceSelector"), namespace, index)
        ]

    def check(ref: Ref, request: _Request, seen: Json, reason: str) -> None:
        namespace = ref.name if ref.group_kind == kinds.NAMESPACE else ref.namespace
        for configuration, selector in by_namespace(request, namespace):
            if not selector or matches(selector, labels_of(seen)):
                guarded[configuration].setdefault(ref, reason)

    for group_kind, definitions in index.by_kind.items():
        if group_kind[0] != kinds.ADMISSION:  # the API server shows these to no webhook
            plural = _plural(group_kind, index)
            for found in definitions:
                request = _Request(group_kind[0], found.version, plural, bool(found.ref.namespace), _WRITE)
                check(found.ref, request, found.body, "is admitted by it")
    for workload in index.workloads:
        check(workload.ref, _NEW_POD, template_of(workload), "has its pods admitted by it")
    for configuration, children in guarded.items():
        yield from (Edge(configuration, child, Wait.ANSWERS, reason) for child, reason in children.items())


def _services(caller: Definition) -> dict[Ref, None]:
    named = called_services(caller.ref.group_kind, caller.body)
    return dict.fromkeys(Ref(*kinds.SERVICE, str(each.get("namespace")), str(each.get("name"))) for each in named)


def _after_service(service: Ref, callers: list[Ref], reason: str, index: Index) -> Iterator[Edge]:
    if service in index.by_ref:
        yield from (Edge(service, caller, Wait.EXISTS, reason) for caller in callers)
        gate = barrier(f"pods of Service {service.name}", service.namespace)
        yield from join(index.behind(service), gate, callers, Wait.READY, f"{reason} through Service {service.name}")


def _plural(group_kind: GroupKind, index: Index) -> str:
    """The kind's plural: the CRD's if that is at hand, or else the English one, which suits every built-in kind."""
    if crd := index.crds.get(group_kind):
        return str(dig(crd.body, "spec", "names", "plural"))
    if (word := group_kind[1].lower()) == "endpoints":
        return word
    return re.sub(r"(?<=[^aeiou])y$", "ie", word) + ("es" if word.endswith(("s", "x", "ch", "sh")) else "s")


def _has_rule(hook: Json, request: _Request) -> bool:
    resources = {f"{name}{sub}" for name in ("*", request.plural) for sub in ("", "/*")}
    return any(
        request.operations.intersection(strings_at(rule, "operations"))
        and resources.intersection(strings_at(rule, "resources"))
        and {"*", request.group}.intersection(strings_at(rule, "apiGroups"))
        and (hook.get("matchPolicy") != "Exact" or {"*", request.version}.intersection(strings_at(rule, "apiVersions")))
        and rule.get("scope") != ("Cluster" if request.namespaced else "Namespaced")
        for rule in mappings_at(hook, "rules")
    )


def _selects_namespace(selector: Json, name: str, index: Index) -> bool:
    """Whether the selector matches. Outside the release only a Namespace's name is known, so other labels match."""
    if namespace := index.by_ref.get(Ref(*kinds.NAMESPACE, "", name)):
        return matches(selector, namespace.labels | {_NAME_LABEL: name})
    by_name = {
        "matchLabels": {key: value for key, value in mapping_at(selector, "matchLabels").items() if key == _NAME_LABEL},
        "matchExpressions": [t for t in mappings_at(selector, "matchExpressions") if t.get("key") == _NAME_LABEL],
    }
    return matches(by_name, {_NAME_LABEL: name})
