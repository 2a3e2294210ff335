"""Predicates for `Manifest.filter`. They combine with `&`, `|` and `~`, also with plain functions of an object."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from moorage.errors import InputError
from moorage.manifest.definition import Json, Ref, annotations_of, labels_of
from moorage.manifest.manifest import Manifest
from moorage.manifest.selectors import matches, parse_selector
from moorage.manifest.shape import unwrapped

__all__ = [
    "Predicate",
    "all_of",
    "annotation",
    "any_of",
    "api_version",
    "crds",
    "everything",
    "group",
    "kind",
    "label",
    "member_of",
    "name",
    "namespace",
    "nothing",
    "selector",
    "targets",
]

_Test = Callable[[Json], object]


@dataclass(frozen=True, slots=True)
class Predicate:
    """A function of an object that can be combined with others. It must not change the object."""

    _test: _Test

    def __call__(self, body: Json) -> bool:
        return bool(self._test(body))

    def __and__(self, other: _Test) -> "Predicate":
        return all_of(self, other)

    def __rand__(self, other: _Test) -> "Predicate":
        return all_of(other, self)

    def __or__(self, other: _Test) -> "Predicate":
        return any_of(self, other)

    def __ror__(self, other: _Test) -> "Predicate":
        return any_of(other, self)

    def __invert__(self) -> "Predicate":
        return Predicate(lambda body: not self(body))


def all_of(*predicates: _Test) -> Predicate:
    return Predicate(lambda body: all(passes(body) for passes in predicates))


def any_of(*predicates: _Test) -> Predicate:
    return Predicate(lambda body: any(passes(body) for passes in predicates))


def kind(*kinds: str) -> Predicate:
    """Objects of any of these kinds, in any group."""
    return Predicate(lambda body: body["kind"] in kinds)


def group(*groups: str) -> Predicate:
    """Objects of any of these API groups. The core group is ""."""
    return Predicate(lambda body: Ref.of(body).group in groups)


def api_version(*api_versions: str) -> Predicate:
    """Objects written in any of these versions, such as "apps/v1"."""
    return Predicate(lambda body: body["apiVersion"] in api_versions)


def name(*names: str) -> Predicate:
    return Predicate(lambda body: body["metadata"].get("name") in names)


def namespace(*namespaces: str) -> Predicate:
    """Objects that name any of these namespaces. Those that name none have ""."""
    return Predicate(lambda body: Ref.of(body).namespace in namespaces)


def label(key: str, value: str | None = None) -> Predicate:
    """Objects that have this label, with this value if one is given."""
    return Predicate(lambda body: _has(labels_of(body), key, value))


def annotation(key: str, value: str | None = None) -> Predicate:
    """Objects that have this annotation, with this value if one is given."""
    return Predicate(lambda body: _has(annotations_of(body), key, value))


def _has(pairs: dict[str, str], key: str, value: str | None) -> bool:
    return key in pairs and value in (None, pairs[key])


def selector(text: str) -> Predicate:
    """Objects whose labels match a selector such as `app=web,tier!=db`, as with `-l`."""
    parsed = parse_selector(text)
    return Predicate(lambda body: matches(parsed, labels_of(body)))


def targets(*expressions: str) -> Predicate:
    """Objects whose whole `kind/name` matches any regular expression, ignoring case, as with `-t`.

    An expression that begins with `!` excludes. If all do, everything else is included.
    """
    included = [_matching(text) for text in expressions if not text.startswith("!")]
    excluded = [_matching(text[1:]) for text in expressions if text.startswith("!")]
    return (any_of(*included) if included else everything) & ~any_of(*excluded)


def _matching(expression: str) -> Predicate:
    try:
        pattern = re.compile(expression, re.IGNORECASE)
    except (re.error, OverflowError) as error:
        raise InputError(f"the target {expression!r} is not a regular expression: {error}") from None
    return Predicate(lambda body: pattern.fullmatch(f"{body['kind']}/{Ref.of(body).name}"))


def member_of(objects: Manifest | Iterable[Json]) -> Predicate:
    """Objects that the other manifest also has, by group, kind, namespace and name."""
    refs = {unwrapped(definition).ref for definition in Manifest(objects).definitions}
    return Predicate(lambda body: Ref.of(body) in refs)


everything = all_of()
nothing = any_of()
crds = group("apiextensions.k8s.io") & kind("CustomResourceDefinition")
