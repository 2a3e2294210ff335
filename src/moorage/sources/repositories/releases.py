"""From the parts of a repository to a project's releases: their names, and what each needs."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import msgspec

from moorage.manifest.definition import Definition, Ref
from moorage.manifest.gitops import APPLICATION_SET, CONTROLLERS
from moorage.manifest.manifest import Manifest
from moorage.manifest.products import SECRET_MAKERS
from moorage.manifest.references import made_secret
from moorage.sources.project.model import ProjectRelease, needed_in
from moorage.sources.project.sources import Sources
from moorage.sources.repositories.expand import Part

_LONGEST = 63  # a release's name becomes a label's value


def releases_of(parts: Sequence[Part]) -> list[ProjectRelease]:
    parts = [each for each in parts if each.translation or each.error or _is_emptied_root(each)]
    names = dict(zip(parts, _names(parts), strict=True))
    by_key = {each.key: names[each] for each in reversed(parts)}
    releases = {}
    for part, stored_name in zip(parts, _stored_names(parts), strict=True):
        definition = part.child.definition
        release = ProjectRelease(
            name=names[part],
            stored_name=stored_name,
            namespace=definition.ref.namespace or None,
            labels=definition.labels,
            origin=str(definition.origin),
            controller=definition.ref,
            parent=next((by_key[up.key] for up in part.ancestors if up.translation and up.key != part.key), ""),
            definition=definition,
            generator=part.parent.child.definition if part.parent and not part.parent.translation else None,
            controller_objects=_controller_objects(part),
            root_objects=_root_objects(part),
            destination=part.destination,
            unverified=next(filter(None, (each.unverified for each in (part, *part.ancestors))), ""),
            error=part.error,
        )
        if found := part.translation:
            missing = [ref for ref in found.needs if (part.cluster, ref) not in by_key]
            warnings = [f"{definition!r} depends on {ref}, which no readable part defines" for ref in missing]
            release = msgspec.structs.replace(
                release,
                sources=_warning(found.sources, warnings),
                namespace=found.namespace,
                needs=tuple(dict.fromkeys(by_key[part.cluster, ref] for ref in found.needs if ref not in missing)),
                options={**found.options, "ignore_paths": part.ignored} if part.ignored else found.options,
                suspended=found.suspended,
                snapshot=part.deferred,
            )
        elif part.awaited:
            needs = (by_key[part.cluster, ref] for ref in _bringing(part, parts) if (part.cluster, ref) in by_key)
            release = msgspec.structs.replace(release, awaited=part.awaited, needs=tuple(dict.fromkeys(needs)))
        elif not part.error:
            release = msgspec.structs.replace(release, manifest=Manifest())
        if part.lacks_key:
            release = msgspec.structs.replace(release, sources=Sources(()), keyless=release.sources)
        releases[release.name] = release
    for part in parts:
        if part.translation and any((part.cluster, ref) not in by_key for ref in part.needs):
            _follow_awaiting(releases, names[part])
    _refuse_cycles(releases)
    return list(releases.values())


def _follow_awaiting(releases: dict[str, ProjectRelease], name: str) -> None:
    """A dependency that nothing defines may be the child of a release that still lacks an input."""
    for other in [each.name for each in releases.values() if each.awaited]:
        if name not in needed_in(releases, [other]):
            needs = dict.fromkeys((*releases[name].needs, other))
            releases[name] = msgspec.structs.replace(releases[name], needs=tuple(needs))


def _bringing(part: Part, parts: Sequence[Part]) -> Iterator[Ref]:
    """The releases that may bring a part's missing input about: those that it follows, and those that ask for it."""
    for each in part, *part.ancestors:
        yield from each.needs
    for each in parts:
        makers = (maker for maker in each.placed_objects if maker.ref.group_kind in SECRET_MAKERS)
        if each.destination == part.cluster and part.awaited in set(map(made_secret, makers)):
            yield each.key[1]


def _controller_objects(part: Part) -> tuple[Definition, ...]:
    kind = CONTROLLERS.get(part.key[1].group_kind)
    return tuple(each for each in part.placed_objects if kind and kind.is_own_kind(each.ref.group_kind))


def _root_objects(part: Part) -> tuple[Definition, ...]:
    """Someone has to create Argo CD's roots, and what lies beside them. Flux's root is among its own objects."""
    if any(each.translation for each in part.ancestors) or part.key[1].group != APPLICATION_SET[0]:
        return ()
    return tuple([part, *part.ancestors][-1].child.siblings)


def _is_emptied_root(part: Part) -> bool:
    """A root ApplicationSet that generates nothing is an empty release, so that a plan finds what it will delete."""
    return part.key[1].group_kind == APPLICATION_SET and not (part.parent or part.objects)


def _warning(sources: Sources, warnings: Sequence[str]) -> Sources:
    if not (warnings and (translated := sources.translated)):
        return sources
    return replace(sources, translated=translated._replace(warnings=(*translated.warnings, *warnings)))


def _refuse_cycles(releases: dict[str, ProjectRelease]) -> None:
    """The controller would never start releases that wait for each other, so they count as unreadable."""
    while True:
        try:
            return TopologicalSorter({name: each.needs for name, each in releases.items()}).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
        for each in map(releases.__getitem__, cycle):
            cause = f"{each.origin}: {each.controller}: its dependencies form a cycle: {' → '.join(cycle)}"
            releases[each.name] = msgspec.structs.replace(
                each, sources=Sources(()), keyless=None, needs=(), error=cause
            )


def _names(parts: Sequence[Part]) -> list[str]:
    """A name gets its kind, namespace or cluster before it only if another release of that name differs in it."""
    same: dict[str, list[Part]] = {}
    for part in parts:
        same.setdefault(part.key[1].name, []).append(part)

    def name(part: Part) -> str:
        rivals, prefixes = same[part.key[1].name], []
        for aspect in _ASPECTS:
            if any(aspect(each) != aspect(part) for each in rivals):
                prefixes.append(aspect(part))
                rivals = [each for each in rivals if aspect(each) == aspect(part)]
        return "/".join(filter(None, [*prefixes, part.key[1].name]))

    return list(_numbered([("", name(each)) for each in parts], "#"))


_ASPECTS: tuple[Callable[[Part], str], ...] = (
    lambda part: part.cluster,
    lambda part: part.key[1].kind,
    lambda part: part.key[1].namespace,
)


def _stored_names(parts: Sequence[Part]) -> list[str]:
    """Names each release on its cluster. In a collision, one with a name of its own, such as Helm's, keeps it."""

    def wanted(part: Part) -> tuple[Hashable, str]:
        found, ref = part.translation, part.key[1]
        place = part.destination, found.namespace if found else ref.namespace
        return place, (found and found.release_name) or ref.name

    counts = Counter(map(wanted, parts))

    def name(part: Part) -> tuple[Hashable, str]:
        place, text = wanted(part)
        if counts[place, text] > 1 and not (part.translation and part.translation.release_name):
            text = f"{text}.{part.key[1].kind}.{part.key[1].namespace}".lower()
        return place, text

    return list(map(_valid, _numbered(list(map(name, parts)), ".")))


def _numbered(names: Sequence[tuple[Hashable, str]], mark: str) -> Iterator[str]:
    seen = Counter[tuple[Hashable, str]]()
    for each in names:
        seen[each] += 1
        yield each[1] if seen[each] == 1 else f"{each[1]}{mark}{seen[each]}"


def _valid(name: str) -> str:
    if len(name) <= _LONGEST and re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", name):
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:12]
    return f"{re.sub('[^a-z0-9]+', '-', name.lower())[:50].strip('-')}-{digest}".lstrip("-")
