"""Moving objects to another namespace, with the references that name their old one."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from moorage.manifest import kinds, products
from moorage.manifest.definition import Definition, GroupKind, Json, Ref, annotations_of, mapping_at, mappings_at
from moorage.manifest.manifest import SetTransform, Transform
from moorage.manifest.references import BINDINGS, called_services
from moorage.manifest.scope import is_namespaced_offline

_Moves = Callable[[str, str, str], bool]  # of a reference's kind, namespace and name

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


@dataclass(frozen=True)
class MoveTo(SetTransform):
    namespace: str

    def over(self, definitions: Sequence[Definition]) -> Transform:
        is_namespaced = is_namespaced_offline(definitions)
        refs = [definition.ref for definition in definitions]
        left = {ref.name if ref.group_kind == kinds.NAMESPACE else ref.namespace for ref in refs} | {""}
        unplaced = {(ref.kind.lower(), ref.name) for ref in refs if not ref.namespace}

        def moves(kind: str, namespace: str, name: str) -> bool:
            return namespace in left or (kind.lower(), name) in unplaced

        return lambda body: self._move(body, is_namespaced, moves)

    def _move(self, body: Json, is_namespaced: Callable[[GroupKind], bool], moves: _Moves) -> None:
        group_kind = Ref.of(body).group_kind
        if group_kind == kinds.NAMESPACE:
            body["metadata"]["name"] = self.namespace
            if "kubernetes.io/metadata.name" in (labels := mapping_at(body, "metadata", "labels")):
                labels["kubernetes.io/metadata.name"] = self.namespace
        elif is_namespaced(group_kind):
            body["metadata"]["namespace"] = self.namespace
        for kind, reference in _references(group_kind, body):
            if reference and moves(kind, str(reference.get("namespace") or ""), str(reference.get("name"))):
                reference["namespace"] = self.namespace
        for key, (pattern, kind) in _ANNOTATIONS.items():
            self._rewrite(annotations_of(body), key, pattern, kind, moves)
        for subject in mappings_at(body, "subjects") if group_kind in BINDINGS else ():
            for pattern in _ACCOUNT_AS_USER, _ACCOUNTS_AS_GROUP:
                self._rewrite(subject, "name", pattern, "ServiceAccount", moves)

    def _rewrite(self, owner: Json, key: str, pattern: re.Pattern[str], kind: str, moves: _Moves) -> None:
        def moved(found: re.Match[str]) -> str:
            follows = moves(found.groupdict().get("kind", kind), found["namespace"], found["name"])
            return self.namespace if follows else found["namespace"]

        if isinstance(owner.get(key), str):
            owner[key] = pattern.sub(moved, owner[key])


def _references(group_kind: GroupKind, body: Json) -> Iterator[tuple[str, Json]]:
    """The mappings that hold another object's namespace and name, each with that object's kind."""
    if group_kind in BINDINGS:
        subjects = mappings_at(body, "subjects")
        yield from (("ServiceAccount", subject) for subject in subjects if subject.get("kind") == "ServiceAccount")
    elif group_kind == kinds.VOLUME:
        yield "PersistentVolumeClaim", mapping_at(body, "spec", "claimRef")
    yield from (("Service", service) for service in called_services(group_kind, body))
