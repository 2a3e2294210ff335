"""Which contexts and releases of two environments stand for each other."""

from collections.abc import Iterator, Sequence

from moorage.sources.project.model import Project, ProjectRelease


def context_pairs(old: Project, new: Project) -> list[tuple[str, str]]:
    """Pairs each context with the one of the same name, or else with the other environment's first."""
    pairs = [(each if each in old.contexts else old.contexts[0], each) for each in new.contexts]
    paired = {each for each, _ in pairs}
    return pairs + [(each, new.contexts[0]) for each in old.contexts if each not in paired]


def counterparts(old: Project, new: Project, contexts: tuple[str, str]) -> dict[str, ProjectRelease]:
    """Returns the enabled release of `new` that stands for each of `old`, by the old one's name."""
    found: dict[str, ProjectRelease] = {}
    taken = set()
    for before, after in _candidates(old.releases_on(contexts[0]), new.releases_on(contexts[1]), old.env, new.env):
        if before.enabled and after.enabled and before.name not in found and after.name not in taken:
            found[before.name] = after
            taken.add(after.name)
    return found


def _candidates(
    old: Sequence[ProjectRelease], new: Sequence[ProjectRelease], old_env: str, new_env: str
) -> Iterator[tuple[ProjectRelease, ProjectRelease]]:
    """Yields pairs with one name, then those from one entry of the file, and then those like shop-dev and shop-prod."""
    by_name = {each.name: each for each in new}
    yield from ((each, by_name[each.name]) for each in old if each.name in by_name)
    yield from (pair for pair in zip(old, new, strict=False) if not any(each.controller for each in pair))
    yield from ((each, other) for each in old if (other := by_name.get(each.name.replace(old_env, new_env))))
