"""`diff --envs`: the objects of two environments, compared with no cluster."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

from msgspec import structs

from moorage.engine.commands.base.changes import Changes, different_settings
from moorage.engine.commands.base.sides import Rendering, Version
from moorage.engine.commands.compare import Key
from moorage.engine.results import ProjectResult, Result
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.gitops import TRACKING_ID
from moorage.messages import Message
from moorage.sources.project.counterparts import context_pairs, counterparts
from moorage.sources.project.model import Project, ProjectRelease, selected_in
from moorage.sources.project.selection import Selection


def diff_envs(
    old: Project, new: Project, selection: Selection, rendering: Rendering, only: Callable[[Json], bool] | None
) -> ProjectResult:
    started, pairs = time.monotonic(), context_pairs(old, new)
    selection.check((*new.releases, *old.releases), str(new.path))
    results: list[Result] = []
    for contexts in pairs:
        before, after, others = old.on(contexts[0]), new.on(contexts[1]), counterparts(old, new, contexts)
        chosen = {each.name for each in selected_in(after, selection)}
        chosen |= {others.get(each.name, each).name for each in selected_in(before, selection)}
        base, head = rendering.both([_standing_for(each, others) for each in before], after)
        for key in base.keys() & head.keys():
            base[key].objects = _aligned(base[key], head[key], (old.env, new.env))
        changes = _Differences(base, head, (f"in {old.env}", f"in {new.env}"), only)
        found = [changes.of(key) for key, each in (head | base | head).items() if each.release.name in chosen]
        place = " → ".join(map(_place, (old, new), contexts)) if pairs[1:] else ""
        results += (replace(each, context="/".join(filter(None, (place, each.context)))) for each in found)
    seconds = time.monotonic() - started
    releases = tuple(replace(each, base=old.env, seconds=seconds) for each in results)
    return ProjectResult("plan", releases, new.env, seconds=seconds)


class _Differences(Changes):
    """One environment never turns into the other, so nothing is said of what such a change would do."""

    def _notes(self, old: Version | None, new: Version | None) -> Iterator[str]:
        if not (old and new):
            yield f"the release is only {self._places[0] if old else self._places[1]}"
            return
        yield from different_settings(old, new)
        if (namespace := old.release.namespace) != new.release.namespace and namespace:
            yield f"{self._places[0]}, its namespace is {namespace}"

    def _warnings(self, key: Hashable) -> Iterable[Message]:
        return ()


def _place(project: Project, context: str) -> str:
    return f"{project.env}/{context}" if context else project.env


def _standing_for(release: ProjectRelease, others: Mapping[str, ProjectRelease]) -> ProjectRelease:
    """The release under what its counterpart is known by. It renders as it did."""
    needs = tuple(others[name].name if name in others else name for name in release.needs)
    parent = others[release.parent].name if release.parent in others else release.parent
    release = structs.replace(release, needs=needs, parent=parent, stored_name=release.release_name)
    if not (other := others.get(release.name)):
        return release
    known_by = {field: getattr(other, field) for field in ("name", "controller", "parent", "destination")}
    return structs.replace(release, **known_by)


def _aligned(old: Version, new: Version, envs: tuple[str, str]) -> dict[Key, Definition]:
    """Returns the old objects, each with its counterpart's key, name and namespace.

    A counterpart has the same kind, and a name that differs at most by the release's or the environment's name. Where
    that leaves a choice, its namespace has to correspond too.
    """
    namespaces = {old.release.namespace: new.release.namespace}

    def names(ref: Ref) -> Iterator[str]:
        yield ref.name
        if ref.group_kind == kinds.NAMESPACE:
            yield namespaces.get(ref.name) or ""
        yield ref.name.replace(old.release.release_name, new.release.release_name)
        yield ref.name.replace(*envs)

    unpaired: dict[Key, list[Key]] = defaultdict(list)
    for ref, suffix in (key for key in new.objects if key not in old.objects):
        unpaired[ref._replace(namespace=""), suffix].append((ref, suffix))
    left = [key for key in old.objects if key not in new.objects]
    pairs: dict[Key, Key] = {}
    for is_strict in True, False:
        for ref, suffix in (key for key in left if key not in pairs):
            places = ref.namespace, namespaces.get(ref.namespace), ref.namespace.replace(*envs)
            for name in names(ref):
                others = unpaired[ref._replace(namespace="", name=name), suffix]
                fitting = [key for key in others if key[0].namespace in places or not is_strict]
                if len(fitting) == 1:
                    pairs[ref, suffix] = fitting[0]
                    others.remove(fitting[0])
                    break
    keys = {key: pairs.get(key, key) for key in old.objects}
    return {to: _with_identity(old.objects[key], new.objects.get(to)) for key, to in keys.items()}


def _with_identity(definition: Definition, other: Definition | None) -> Definition:
    """The object with the other's name and namespace, which Argo CD repeats in an annotation."""
    if not other:
        return definition
    fields = {key: other.body["metadata"].get(key) for key in ("name", "namespace")}
    if TRACKING_ID in definition.annotations and TRACKING_ID in other.annotations:
        fields["annotations"] = definition.annotations | {TRACKING_ID: other.annotations[TRACKING_ID]}
    return definition.with_metadata(**fields)
