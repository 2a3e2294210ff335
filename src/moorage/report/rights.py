"""What a change to a role or a binding allows that was not allowed before."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from moorage.engine.results import Action, Change, Outcome
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, dig, labels_of, mappings_at, strings_at
from moorage.report.diff import Row
from moorage.report.words import some

ANY = "*"
URLS = "/"  # stands for the group of a non-resource URL
_IN_RULES = re.compile(r"rules(?:\[(\d+)\](?:\.(\w+)(?:\[(\d+)\])?)?)?")
_AGGREGATES = re.compile(r"aggregate-to-[\w-]+")
_GRAVE = {"cluster-admin", "secrets", "escalate", "bind", "impersonate", "pods/exec"}  # roles, resources and verbs


class Right(NamedTuple):
    verb: str
    group: str
    resource: str  # or a URL
    name: str


class Gain(NamedTuple):
    text: str
    is_grave: bool = False
    unabridged: str = ""  # the text with every resource named, if it is about rules


def widened(outcome: Outcome) -> list[Gain]:
    if outcome.ref.group != kinds.RBAC or outcome.action not in (Action.CREATE, Action.UPDATE, Action.REPLACE):
        return []
    if outcome.action is Action.CREATE:
        return [gain for change in outcome.changes for gain in granted(outcome.ref, change.after)]
    of_fields = (gain for each in outcome.changes for gain in _of_field(each))
    return _gravest_first((*_of_rules(outcome.changes, list(outcome.rules)), *of_fields))


def granted(ref: Ref, body: Json) -> list[Gain]:
    """All that a role or a binding allows."""
    return _gravest_first(_of_new(body)) if ref.group == kinds.RBAC else []


def is_of_rules(outcome: Outcome, change: Change) -> bool:
    return outcome.ref.group == kinds.RBAC and bool(_IN_RULES.fullmatch(change.path))


def effect(outcome: Outcome) -> list[Row]:
    """What a changed role newly allows, and no longer allows. A diff may cut a resource off from its verbs."""
    changes = [change for change in outcome.changes if is_of_rules(outcome, change)]
    if not changes or not (outcome.rules or changes[0].path == "rules"):
        return []
    undone = [replace(change, before=change.after, after=change.before) for change in changes]
    gained, lost = (_gravest_first(_of_rules(each, list(outcome.rules))) for each in (changes, undone))
    return [
        *(Row("+", f"now allows {gain.unabridged}") for gain in gained),
        *(Row("-", f"no longer allows {gain.unabridged}") for gain in lost),
    ] or [Row(" ", "allows the same as before")]


def _gravest_first(gains: Iterable[Gain]) -> list[Gain]:
    return sorted(dict.fromkeys(gains), key=lambda gain: not gain.is_grave)


def _is_grave(*words: str) -> bool:
    return any(word in _GRAVE or word.startswith(ANY) for word in words)


def _of_new(body: Json) -> Iterator[Gain]:
    yield from _sentences(_rights(mappings_at(body, "rules")))
    if subjects := mappings_at(body, "subjects"):
        kind, role = dig(body, "roleRef", "kind"), str(dig(body, "roleRef", "name"))
        yield Gain(f"gives {kind} {role} to {some(list(map(_subject, subjects)), 3)}", _is_grave(role))
    if body.get("aggregationRule"):
        yield Gain("takes on the rules of other roles")
    yield from (Gain(f"is labelled {label}") for label in _AGGREGATES.findall(" ".join(labels_of(body))))


def _of_field(change: Change) -> Iterator[Gain]:
    path, before, after = change.path, change.before, change.after
    if after is None:
        return
    if path.startswith("subjects") and isinstance(after, str):
        if not path.endswith(".apiGroup"):
            yield Gain(f"{path} becomes {after}")
    elif path.startswith("subjects"):
        old, new = ([*map(_subject, _mappings(side))] for side in (before, after))
        if added := [subject for subject in new if subject not in old]:
            yield Gain(f"also binds {some(added, 3)}")
    elif path == "roleRef.name":
        yield Gain(f"binds {after} in place of {before}", _is_grave(str(after)))
    elif path == "roleRef.kind":
        yield Gain(f"binds a {after} in place of a {before}")
    elif path.startswith("aggregationRule"):
        yield Gain("takes on the rules of other roles")
    elif path.startswith("metadata.labels") and after == "true" and (label := _AGGREGATES.search(path)):
        yield Gain(f"is labelled {label[0]}")


def _of_rules(changes: Iterable[Change], defined: list[Json]) -> Iterator[Gain]:
    """The gains in a role's rules. Rights are compared, so moving or splitting a rule gains nothing."""
    sides: list[dict[int, dict[str, dict[int, str]]]] = [_by_place(defined) for _ in range(2)]
    fields: dict[tuple[int, str], None] = {}
    for change in changes:
        if not (found := _IN_RULES.fullmatch(change.path)):
            continue
        if not found[2]:
            yield from _sentences(_gained(_mappings(change.before), _mappings(change.after)))
            continue
        number, field = int(found[1]), found[2]
        fields[number, field] = None
        for side, value in zip(sides, (change.before, change.after), strict=True):
            # With no definition, nothing can be taken for granted of a rule's other fields.
            rule = side.setdefault(number, {key: {0: f"{number}"} for key in ("verbs", "apiGroups", "resources")})
            rule[field] = rule.get(field, {}) | {int(found[3]): value} if found[3] else dict(enumerate(value or ()))
            if not defined:
                rule.setdefault("resourceNames", {0: f"{number}"})
    old, new = ({n: {k: [*v.values()] for k, v in rule.items()} for n, rule in side.items()} for side in sides)
    if defined:
        yield from _sentences(_gained([*old.values()], [*new.values()]))
        return
    held = set(_rights(old.values()))
    for number, field in fields:
        words = {word for right in _rights([new[number]]) if not _is_covered(right, held) for word in right}
        had, has = old[number][field], new[number][field]
        if added := [word or '""' for word in has if word not in had and word in words]:
            yield Gain(f"rules[{number}].{field} gains {some(added)}", _is_grave(*added))
        elif words and field == "resourceNames" and not has:
            yield Gain(f"rules[{number}] is no longer limited to {some(had)}")


def _by_place(rules: Any) -> dict[int, dict[str, dict[int, str]]]:
    return {n: {key: dict(enumerate(strings_at(rule, key))) for key in rule} for n, rule in enumerate(_mappings(rules))}


def _mappings(value: Any) -> list[Json]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _rights(rules: Iterable[Json]) -> Iterator[Right]:
    for rule in rules:
        verbs, groups, resources = (strings_at(rule, key) for key in ("verbs", "apiGroups", "resources"))
        yield from map(Right._make, product(verbs, groups, resources, strings_at(rule, "resourceNames") or [""]))
        yield from (Right(verb, URLS, url, "") for verb, url in product(verbs, strings_at(rule, "nonResourceURLs")))


def _gained(old: list[Json], new: list[Json]) -> list[Right]:
    held = set(_rights(old))
    return [right for right in _rights(new) if not _is_covered(right, held)]


def _is_covered(right: Right, held: set[Right]) -> bool:
    verb, group, resource, name = right
    resources = resource, ANY, f"{ANY}/{resource.partition('/')[2]}"
    return not held.isdisjoint(product((verb, ANY), (group,) if group == URLS else (group, ANY), resources, (name, "")))


def _sentences(rights: Iterable[Right]) -> Iterator[Gain]:
    """The rights in words. A group's resources with the same verbs share a sentence."""
    verbs = defaultdict[tuple[str, str, str], set[str]](set)
    for verb, group, resource, name in rights:
        verbs[group, resource, name].add(verb)
    resources = defaultdict[tuple[str, tuple[str, ...]], list[tuple[str, str]]](list)
    for (group, resource, name), held in verbs.items():
        resources[group, tuple(sorted(held))].append((resource, name))
    for (group, allowed), targets in resources.items():
        targets.sort(key=lambda target: not _is_grave(target[0]))
        names = [f"{resource} named {name}" if name else resource for resource, name in targets]
        where = "" if group in ("", URLS) else f" in {group}"
        short, whole = (f"{', '.join(allowed)} on {some(names, most)}{where}" for most in (3, len(names)))
        yield Gain(short, _is_grave(group, targets[0][0], *allowed), whole)


def _subject(subject: Json) -> str:
    return f"{subject.get('kind')} {'/'.join(str(subject[key]) for key in ('namespace', 'name') if subject.get(key))}"
