"""What all renderings of the same sources have in common: the objects, less the names and values that are generated."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from moorage.engine.ssa.diff import differences
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.generated import could_be_generated
from moorage.manifest.paths import show_path, value_at, with_value

GENERATED = "(generated)"

Identity = tuple[Ref, int]  # several objects of one kind may have a generated name


class CommonDefinition(NamedTuple):
    identity: Identity
    ref: Ref  # in the first rendering
    body: Json
    generated: frozenset[str]  # paths


def common_definitions(renderings: Sequence[Sequence[Definition]]) -> Iterator[CommonDefinition]:
    refs = set.intersection(*({each.ref for each in rendering} for rendering in renderings))
    first, *others = (dict(_identified(rendering, refs)) for rendering in renderings)
    for identity, definition in first.items():
        bodies = [other[identity].body for other in others if identity in other]
        paths = frozenset(show_path(d.path) for body in bodies for d in differences(definition.body, body))
        yield CommonDefinition(identity, definition.ref, _common(definition.body, bodies), paths)


def _identified(rendering: Sequence[Definition], fixed: Container[Ref]) -> Iterator[tuple[Identity, Definition]]:
    seen = Counter[Ref]()
    for definition in sorted(rendering, key=lambda each: each.origin):
        ref = definition.ref if definition.ref in fixed else definition.ref._replace(name=GENERATED)
        yield (ref, seen[ref]), definition
        seen[ref] += 1


def _common(value: Any, others: Sequence[Any]) -> Any:
    if all(other == value for other in others):
        return value
    if all(isinstance(each, dict) for each in (value, *others)):
        keys = (key for key in value if all(key in other for other in others))
        return {key: _common(value[key], [other[key] for other in others]) for key in keys}
    if all(isinstance(each, list) and len(each) == len(value) for each in (value, *others)):
        return [_common(item, rest) for item, *rest in zip(value, *others, strict=True)]
    return GENERATED


def with_deployed_values(renderings: Sequence[Sequence[Definition]], deployed: Mapping[Ref, Json]) -> list[Definition]:
    """The first rendering, with the deployed value wherever another rendering could have given that one."""
    refs = set.intersection(*({each.ref for each in rendering} for rendering in renderings))
    first, *others = (dict(_identified(rendering, refs)) for rendering in renderings)
    unclaimed, found = [ref for ref in deployed if ref not in refs], []
    for identity, definition in first.items():
        variants, ref = [definition, *(other[identity] for other in others if identity in other)], definition.ref
        if ref not in refs:
            names = [each.ref.name for each in variants]
            alike = (each for each in unclaimed if each[:3] == ref[:3] and could_be_generated(each.name, names))
            if (ref := next(alike, ref)) in unclaimed:
                unclaimed.remove(ref)
        body, is_secret = definition.body, ref.group_kind == kinds.SECRET
        for path in {each.path for variant in variants[1:] for each in differences(definition.body, variant.body)}:
            old, new = value_at(deployed.get(ref), path), [value_at(each.body, path) for each in variants]
            if old is not None and could_be_generated(old, new, is_encoded=is_secret and path[0] == "data"):
                body = with_value(body, path, old)
        found.append(definition.with_body(body))
    return found
