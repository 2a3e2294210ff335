"""The order in which helmfile deploys releases, as `needs`."""

from collections.abc import Iterator
from itertools import groupby

from moorage.sources.helmfile.release import Translation

_WAITS = (
    "the order of the helmfiles became needs, and so waits for readiness despite wait: false; drop what is needless"
)


def add_needs(releases: list[Translation]) -> None:
    """Each release needs what it names, and the helmfile before its own. The releases are in their helmfiles' order."""
    needs = {each: list(_named_needs(each, releases)) for each in releases}
    for context in {each.context for each in releases}:
        previous: list[Translation] = []
        for _, group in groupby((each for each in releases if each.context == context), lambda each: each.helmfile):
            members = list(group)
            enabled = {each for each in members if each.is_enabled}
            needed = {other for each in enabled for other in needs[each]}
            for each in members:
                if enabled.isdisjoint(needs[each]):  # otherwise it waits through what it needs
                    needs[each] += previous
                    if not all(other.settings["wait"] for other in previous):
                        each.notes.append(_WAITS)
            previous = [each for each in members if each in enabled and each not in needed] or previous
    for each, others in needs.items():
        if others:
            each.settings["needs"] = list(dict.fromkeys(other.name for other in others))


def _named_needs(release: Translation, releases: list[Translation]) -> Iterator[Translation]:
    for need in release.release.needs:  # [[CONTEXT/]NAMESPACE/]NAME, where a context may have slashes
        context, namespace, name = ["", "", *need.rsplit("/", 2)][-3:]
        named = [each for each in releases if each.release.name == name and each is not release]
        found = [each for each in named if each.context == release.context and context in ("", each.context)]
        found = [each for each in found if each.namespace == (namespace or release.namespace)] or found
        found = [each for each in found if each.helmfile is release.helmfile] or found
        if not found:
            release.notes.append(f"needs {need} is left out: it is {'on another cluster' if named else 'not here'}")
        elif found[0].helmfile is not release.helmfile and releases.index(found[0]) > releases.index(release):
            release.notes.append(f"needs {need} is left out: it is in a later helmfile")
        else:
            yield found[0]
