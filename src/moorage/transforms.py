"""Transforms for `Manifest.transform`.

Any function of an object is one too: it gets a private copy as a dict, and changes it or returns a new one.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from moorage.errors import InputError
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
from moorage.manifest.images import set_images
from moorage.manifest.manifest import SetTransform, Transform
from moorage.manifest.merge import merged
from moorage.manifest.names import DNS_LABEL
from moorage.manifest.references import called_services
from moorage.manifest.scope import is_namespaced_offline
from moorage.manifest.shape import as_json, checked

__all__ = ["Transform", "in_namespace", "owned_by", "patch", "with_annotations", "with_images", "with_labels"]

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


def in_namespace(namespace: str) -> Transform:
    """Moves every namespaced object there, and renames a Namespace.

    References follow, such as a binding's subjects and a webhook's Service, unless they point into a namespace
    in which the manifest has nothing.
    """
    if not DNS_LABEL.allows(namespace):
        raise InputError(f"{namespace!r} cannot be a namespace: {DNS_LABEL}")
    return SetTransform(partial(_move_to, namespace))


def _move_to(namespace: str, definitions: Sequence[Definition]) -> Transform:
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
    if group_kind not in kinds.BINDINGS:
        return
    for subject in mappings_at(body, "subjects"):
        yield from ((subject, "name", pattern, "ServiceAccount") for pattern in (_ACCOUNT_AS_USER, _ACCOUNTS_AS_GROUP))


def _references(group_kind: GroupKind, body: Json) -> Iterator[tuple[str, Json]]:
    """The mappings that hold another object's namespace and name, each with that object's kind."""
    if group_kind in kinds.BINDINGS:
        subjects = mappings_at(body, "subjects")
        yield from (("ServiceAccount", subject) for subject in subjects if subject.get("kind") == "ServiceAccount")
    elif group_kind == kinds.VOLUME:
        yield "PersistentVolumeClaim", mapping_at(body, "spec", "claimRef")
    yield from (("Service", service) for service in called_services(group_kind, body))


def owned_by(owner: Json, *, controller: bool = True) -> Transform:
    """Makes a live object the owner, so that Kubernetes deletes the others with it.

    It passes over what Kubernetes forbids a namespaced owner to own: cluster-scoped objects, and those that name
    another namespace. It also passes over Namespaces and CRDs, which would take their contents with them.
    """
    owner_ref = checked(owner).ref
    if not (uid := owner["metadata"].get("uid")):
        raise InputError(f"the owner {owner_ref} has no metadata.uid; pass the object as the cluster returns it")
    reference = {"apiVersion": owner["apiVersion"], "kind": owner_ref.kind, "name": owner_ref.name, "uid": uid}
    reference |= {"controller": controller, "blockOwnerDeletion": True}

    def own(is_namespaced: Callable[[GroupKind], bool], body: Json) -> None:
        ref, home = Ref.of(body), owner_ref.namespace
        if ref == owner_ref or ref.group_kind in kinds.CONTAINERS:
            return
        if home and not (is_namespaced(ref.group_kind) and ref.namespace in ("", home)):
            return
        others = [other for other in mappings_at(body, "metadata", "ownerReferences") if other.get("uid") != uid]
        if controller and any(other.get("controller") for other in others):
            raise InputError(f"{ref} already has a controller; use owned_by(..., controller=False)")
        body["metadata"]["ownerReferences"] = [*others, reference]
        if home:  # anywhere else, the garbage collector would find no owner and delete the object
            body["metadata"]["namespace"] = home

    return SetTransform(lambda definitions: partial(own, is_namespaced_offline(definitions)))


def with_labels(labels: Mapping[str, str | None], *, pods: bool = False) -> Transform:
    """Sets labels, or removes those given as None; with `pods`, in pod templates too. Selectors never change."""
    return _with_metadata({"labels": dict(labels)}, pods)


def with_annotations(annotations: Mapping[str, str | None], *, pods: bool = False) -> Transform:
    """Sets annotations, or removes those given as None; with `pods`, in pod templates too."""
    return _with_metadata({"annotations": dict(annotations)}, pods)


def _with_metadata(change: Json, pods: bool) -> Transform:
    def transform(body: Json) -> None:
        template = kinds.pod_template(Ref.of(body).group_kind, body) if pods else {}
        for owner in filter(None, (body, template)):
            owner["metadata"] = merged(owner.get("metadata"), change)

    return transform


def with_images(images: Mapping[str, str]) -> Transform:
    """Replaces containers' images, in custom resources too. A key is a whole image, or one without its tag.

    A value is a whole image; or a repository, which keeps the tag; or just ":tag" or "@digest".
    """
    return partial(set_images, dict(images))


def patch(change: Json | Transform, *, where: Callable[[Json], object]) -> Transform:
    """Changes the objects that pass a predicate, by another transform or by merging in a partial object.

    In a partial object, None removes a key. Lists of named items, such as containers and env, merge item by item,
    and an item with `"$patch": "delete"` is removed. Any other list is replaced.
    """
    if not callable(change):
        if not isinstance(fields := as_json(change), dict):
            raise InputError("a patch is a partial object or a function; for JSON Patch operations, write a function")
        return patch(lambda body: merged(body, fields), where=where)

    def over(definitions: Sequence[Definition]) -> Transform:
        transform = change.over(definitions) if isinstance(change, SetTransform) else change
        return lambda body: transform(body) if where(body) else None

    return SetTransform(over)
