"""Whether a new source changes just one of a project's releases, which then need not wait until all are planned."""

from collections.abc import Mapping, Sequence

from moorage.errors import MoorageError
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.resolve import resolve
from moorage.sources.project.model import Project
from moorage.sources.render.fingerprint import fingerprint

Fingerprints = Mapping[str, object]  # by release: all that the source says of it, or None if that takes a rendering


def fingerprints(project: Project, value_versions: Sequence[str] = ()) -> Fingerprints:
    """Blocks while it reads the releases' files. Returns nothing for a project of which too little can be told.

    A change to any object that a `valuesFrom` names counts as a change to every release.
    """
    releases, found, fetcher = project.on(""), dict[str, object](), Fetcher()
    if len(releases) < 2 or any(each.controller or each.error or each.suspended for each in releases):
        return {}
    try:
        for each in releases:
            if not (files := fingerprint(snapshot := resolve(each.sources, fetcher))) and None in found.values():
                return {}
            settings = each.namespace, each.release_name, each.needs, each.options, snapshot.unread, value_versions
            found[each.name] = (files, settings) if files else None
    except MoorageError:  # the run will say why
        return {}
    finally:
        fetcher.stop()
    return found


def only_change(before: Fingerprints, now: Fingerprints) -> str | None:
    """Returns the release that may have changed, if there is just one, and none has come or gone."""
    changed = [name for name, each in now.items() if each is None or each != before.get(name)]
    return changed[0] if len(changed) == 1 and before.keys() == now.keys() else None
