"""Fields that a definition leaves to someone else."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from moorage.engine.ssa.diff import differences
from moorage.engine.ssa.managers import is_controller, is_ours, rivals
from moorage.manifest import kinds, products
from moorage.manifest.definition import Definition, GroupKind, Json, Ref, annotations_of, dig, mapping_at, mappings_at
from moorage.manifest.paths import Named, Path, expand, parse_path, value_at, with_value

REPLICAS = "spec.replicas"

_ANNOTATIONS = ("metadata", "annotations")
_CA_BUNDLES: dict[GroupKind, Path] = {
    **dict.fromkeys(kinds.WEBHOOKS, parse_path("webhooks[*].clientConfig.caBundle")),
    kinds.CRD: parse_path("spec.conversion.webhook.clientConfig.caBundle"),
    kinds.API_SERVICE: parse_path("spec.caBundle"),
}


def without_placeholders(definition: Definition) -> Json:
    """The body without the fields that only hold a place for a controller's value."""
    body = definition.body
    if definition.ref.group_kind == (kinds.RBAC, "ClusterRole") and body.get("aggregationRule"):
        body = with_value(body, ("rules",), None)
    for path in _ca_bundles(definition):
        if not _is_certificate(value_at(body, path)):
            body = with_value(body, path, None)
    return body


def scale_target(body: Json) -> Ref | None:
    """The object that an autoscaler of any kind scales. The default kind and version are KEDA's."""
    target = mapping_at(body, "spec", "scaleTargetRef")
    if not target:
        return None
    group = str(target.get("apiVersion", "apps/v1")).rpartition("/")[0]
    return Ref(group, str(target.get("kind", "Deployment")), Ref.of(body).namespace, str(target.get("name")))


def yielded(
    definition: Definition, live: Json, ignored: tuple[Path, ...], extended: Mapping[Path, list[Json]]
) -> tuple[Json, bool]:
    """The body to send so that yielded fields stay as they are, and whether it holds values copied from `live`.

    `extended` holds the lists to send in place of the definition's, because a controller has added to them.
    """
    body, copied = definition.body, False
    for path, items in extended.items():
        is_all_theirs = not value_at(definition.body, path) and items == value_at(live, path)
        body = with_value(body, path, None if is_all_theirs else items)
        copied |= not is_all_theirs
    paths = [path for pattern in ignored for source in (live, body) for path in expand(pattern, source)]
    offered = (path for path in _left_to_controllers(definition, live) if path not in extended)
    paths += [path for path in offered if any(map(is_controller, rivals(live, path)))]
    for path in paths:
        if _is_in_a_new_item(live, path):
            continue
        is_partly_ours = isinstance(value_at(live, path), dict | list) and is_ours(live, path)
        if rivals(live, path, exactly=True) and not is_partly_ours:
            body = with_value(body, path, None)
        elif value_at(body, path) is not None or is_ours(live, path):  # an apply without the field would remove it
            body, copied = with_value(body, path, value_at(live, path)), True
    if definition.ref.group_kind in kinds.WEBHOOKS:
        for path in _extended_selectors(body, live):
            body, copied = with_value(body, path, value_at(live, path)), True
    return body, copied


def _extended_selectors(body: Json, live: Json) -> Iterator[Path]:
    """The webhooks' selectors that differ from the definition only by terms that a cloud provider adds."""

    def without_terms(selector: Any, terms: list[Json]) -> tuple[Json, list[Json]]:
        own = [term for term in mappings_at(selector, "matchExpressions") if term not in terms]
        return mapping_at(selector, "matchLabels"), own

    for path in expand(("webhooks", ..., "namespaceSelector"), body):
        ours, theirs = value_at(body, path), value_at(live, path)
        known = (term for manager in rivals(live, path) for term in products.ADDED_NAMESPACE_TERMS.get(manager, ()))
        added = [term for term in known if term not in mappings_at(ours, "matchExpressions")]
        if added and without_terms(theirs, added) == without_terms(ours, added):
            yield path


def _is_in_a_new_item(live: Json, path: Path) -> bool:
    """Whether the path is inside a list item that is being added, which has no live values to keep."""
    items = (path[: depth + 1] for depth, segment in enumerate(path[:-1]) if not isinstance(segment, str))
    return any(value_at(live, item) is None for item in items)


def _left_to_controllers(definition: Definition, live: Json) -> Iterator[Path]:
    """The fields that the definition leaves to a controller, once one has written them."""
    yield from (d.path for d in differences(live, definition.body, subset=True) if d.after in ("", []))
    theirs = (key for key in annotations_of(live) if any(map(is_controller, rivals(live, (*_ANNOTATIONS, key)))))
    if any(marker in key for key in (*definition.annotations, *theirs) for marker in products.CA_INJECTION_MARKERS):
        yield from _ca_bundles(definition)
    if definition.ref.group_kind in kinds.WEBHOOKS:
        for name in (str(dig(hook, "name")) for hook in mappings_at(definition.body, "webhooks")):
            for owner, fields in products.REWRITTEN_WEBHOOK_FIELDS.items():
                if name.endswith(f".{owner}"):
                    yield from (("webhooks", Named("name", name), *parse_path(field)) for field in fields)


def _ca_bundles(definition: Definition) -> list[Path]:
    pattern = _CA_BUNDLES.get(definition.ref.group_kind)
    return list(expand(pattern, definition.body)) if pattern else []


def _is_certificate(value: Any) -> bool:
    with suppress(ValueError):
        return b"BEGIN CERTIFICATE" in base64.b64decode(str(value))
    return False
