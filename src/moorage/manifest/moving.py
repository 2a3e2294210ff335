"""Moving objects to another namespace, with the references that name their old one."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from moorage.manifest import kinds, products
from moorage.manifest.definition import (
    Definition,
    GroupKind,
    Json,
    Ref,
    annotations_of,
    labels_of,
    mapping_at,
    mappings_at,
)
from moorage.manifest.manifest import Transform
from moorage.manifest.references import called_services
from moorage.manifest.scope import is_namespaced_offline

_DEPENDENCY = re.compile(r"(?<=/namespaces/)(?P<namespace>[^/,\s]+)(?=/(?P<kind>\w+)/(?P<name>[^/,\s]+))")
_PREREQUISITE = re.compile(r"(?<![^,\s])(?P<namespace>[^/,\s]+)(?=/(?P<kind>\w+)[\w.-]*/(?P<name>[^/,:\s]+))")
_QUALIFIED = re.compile(r"^(?P<namespace>[^/]+)(?=/(?P<name>.+))")
# Annotations that name a namespace, and the kind meant where they don't say.
_ANNOTATIONS = {
    "config.kubernetes.io/depends-on": (_DEPENDENCY, ""),
    "moorage.dev/depends-on": (_PREREQUISITE, ""),
    **{key: (_QUALIFIED, kind) for key, (_, kind) in products.CA_SOURCES.items()},
}
_ACCOUNT_AS_USER = re.compile(r"(?<=^system:serviceaccount:)(?P<namespace>[^:]+)(?=:(?P<name>.+))")
_ACCOUNTS_AS_GROUP = re.compile(r"(?<=^system:serviceaccounts:)(?P<namespace>[^:]+)(?P<name>)$")


def move_to(namespace: str, definitions: Sequence[Definition]) -> Transform:
    is_namespaced = is_namespaced_offline(definitions)
    refs = [definition.ref for definition in definitions]
    left = {ref.name if ref.group_kind == kinds.NAMESPACE else ref.namespace for ref in refs} | {""}
    unplaced = {(ref.kind.lower(), ref.name) for ref in refs if not ref.namespace}

    def moves(kind: str, home: str, name: str) -> bool:
        return home in left or (kind.lower(), name) in unplaced

    def moved(kind: str, found: re.Match[str]) -> str:
        follows = moves(found.groupdict().get("kind", kind), found["namespace"], found["name"])
        return namespace if follows else found["namespace"]

    def move(body: Json) -> None:
        group_kind = Ref.of(body).group_kind
        if group_kind == kinds.NAMESPACE:
            body["metadata"]["name"] = namespace
            if "kubernetes.io/metadata.name" in (labels := labels_of(body)):
                labels["kubernetes.io/metadata.name"] = namespace
        elif is_namespaced(group_kind):
            body["metadata"]["namespace"] = namespace
        for kind, reference in _references(group_kind, body):
            if reference and moves(kind, str(reference.get("namespace") or ""), str(reference.get("name"))):
                reference["namespace"] = namespace
        for owner, key, pattern, kind in _mentions(group_kind, body):
            if isinstance(owner.get(key), str):
                owner[key] = pattern.sub(partial(moved, kind), owner[key])

    return move


def _mentions(group_kind: GroupKind, body: Json) -> Iterator[tuple[Json, str, re.Pattern[str], str]]:
    """The mappings and keys whose text may name a namespace, each with its pattern and the kind meant."""
    yield from ((annotations_of(body), key, pattern, kind) for key, (pattern, kind) in _ANNOTATIONS.items())
    for subject in mappings_at(body, "subjects") if group_kind in kinds.BINDINGS else ():
        yield from ((subject, "name", pattern, "ServiceAccount") for pattern in (_ACCOUNT_AS_USER, _ACCOUNTS_AS_GROUP))


def _references(group_kind: GroupKind, body: Json) -> Iterator[tuple[str, Json]]:
    """The mappings that hold another object's namespace and name, each with that object's kind."""
    if group_kind in kinds.BINDINGS:
        subjects = mappings_at(body, "subjects")
        yield from (("ServiceAccount", subject) for subject in subjects if subject.get("kind") == "ServiceAccount")
    elif group_kind == kinds.VOLUME:
        yield "PersistentVolumeClaim", mapping_at(body, "spec", "claimRef")
    yield from (("Service", service) for service in called_services(group_kind, body))
