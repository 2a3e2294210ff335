"""Rendering a project on each of its contexts, with no more of the releases that are not selected than is needed."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from moorage.engine.commands.offline import OfflineProject
from moorage.manifest import kinds
from moorage.manifest.definition import Ref
from moorage.manifest.lint import namespaces_by_name
from moorage.manifest.references import references
from moorage.manifest.shape import unwrapped
from moorage.sources.project.model import Project, ProjectRelease


def on_each_context(
    project: Project, render: Callable[[Project, str], OfflineProject]
) -> Iterator[tuple[Project, str, OfflineProject]]:
    """Yield the part of the project that was rendered, the context and the result. A context like the last is skipped.

    The first context shows which releases have a CRD, or an object that a selected release defines or refers to. Later
    contexts render only those, unless a selected release names another object there.
    """
    related, mentioned = set[str](), set[Ref]()
    previous: list[ProjectRelease] | None = None
    for context in project.contexts_to_visit():
        part = project.only(related) if related else project
        releases = [replace(each, context="") for each in part.on(context)]
        if project.part_on and releases == previous:
            continue
        previous, read = releases, render(part, context)
        if project.selection and (not related or not _mentioned(read, releases) <= mentioned):
            if related:
                part, read = project, render(project, context)
            mentioned |= _mentioned(read, part.on(context))
            related |= {*read.chosen, *_having(read, mentioned)}
        yield part, context, read


def _mentioned(read: OfflineProject, releases: Iterable[ProjectRelease]) -> set[Ref]:
    """Return what the selected releases define or refer to, and what any release takes its values from.

    Namespaces are left out, since they often differ by context.
    """
    values = (ref for each in releases for ref in each.sources.referenced_in(""))
    objects = [unwrapped(each) for name in read.chosen for each in read.releases[name].rendered.definitions]
    targets = (reference.target for each in objects for reference in references(each))
    return {ref._replace(namespace="") for ref in (*(each.ref for each in objects), *targets, *values)}


def _having(read: OfflineProject, refs: set[Ref]) -> Iterator[str]:
    for name, release in read.releases.items():
        present = namespaces_by_name(list(map(unwrapped, release.rendered.definitions)))
        if any(ref in refs or ref.group_kind == kinds.CRD for ref in present):
            yield name
