"""A project as data: its releases in one environment, with every default and variable filled in."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import msgspec

from moorage.errors import InputError, first_few
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.manifest import Manifest
from moorage.sources.project.options import sources_with
from moorage.sources.project.selection import Selection
from moorage.sources.project.sources import Sources

PROJECT_FILE = "moorage.yaml"


class ProjectRelease(msgspec.Struct, frozen=True, kw_only=True):
    """One release, as it is to be on one cluster."""

    name: str  # unique in the project; in a repository it may be NAMESPACE/NAME or KIND/NAME
    sources: Sources = Sources(())
    manifest: Manifest | None = None  # objects that a program gives, in place of sources
    context: str = ""  # empty if the environment names none
    namespace: str | None = None
    stored_name: str = ""  # see `release_name`
    labels: Mapping[str, str] = {}  # only for selecting it; its objects do not get them
    needs: tuple[str, ...] = ()
    enabled: bool = True
    options: Mapping[str, Any] = {}  # what the file sets of the keywords of `apply`, such as create_namespace
    origin: str = ""  # file:line
    given: tuple[str | Path, ...] = ()  # files with objects that the cluster holds, for `valuesFrom`

    # The other fields are for a release that was read from an Argo CD or Flux repository.
    controller: Ref | None = None  # the Application, Kustomization or HelmRelease
    parent: str = ""  # the release whose objects include `controller`
    definition: Definition | None = None  # of `controller`
    generator: Definition | None = None  # the object that generates `controller`, such as an ApplicationSet
    controller_objects: tuple[Definition, ...] = ()  # those of its objects that have the controller's own kinds
    root_objects: tuple[Definition, ...] = ()  # of an Argo CD root: all that the user's path holds
    destination: str = ""  # another cluster than the one that the controller runs on
    suspended: bool = False
    error: str = ""  # why the release cannot be read, in which case it has no sources
    awaited: Ref | None = None  # the ConfigMap or Secret whose absence is that error
    unverified: str = ""  # says which object asks for a source's signature to be verified, which nothing has done
    keyless: Sources | None = None  # if only a SOPS key is missing: the sources, with a digest for each such value
    snapshot: Any = None  # the Snapshot of its charts, if a comparison has read them and not rendered them

    @property
    def release_name(self) -> str:
        """The name of the release on a cluster, which is valid there and unique in its namespace."""
        return self.stored_name or self.name

    @property
    def may_become_readable(self) -> bool:
        """Whether the release only lacks an input, which a release that it needs may bring about."""
        return bool(self.awaited and self.needs and not self.destination)

    @property
    def may_run(self) -> bool:
        """Whether an apply of the whole project may get as far as writing the release."""
        return not self.suspended and (not self.error or self.may_become_readable)


@dataclass(frozen=True, kw_only=True)
class Project:
    """What a `moorage.yaml` describes. A release that a command names by hand is a project of one."""

    # A large project takes long to fill in for a hundred contexts, so each is filled in when it is first asked for.
    releases_on: Callable[[str], Sequence[ProjectRelease]] = field(repr=False)
    # This fills in just the named releases. It is None unless every context has the same names, labels and needs.
    part_on: Callable[[str, Collection[str]], Sequence[ProjectRelease]] | None = field(default=None, repr=False)
    path: Path | None = None  # None if no file describes it
    form: str = "project"  # of what `path` names: "project", "argocd" or "flux", as the flag for it is called
    id: str = ""  # the name under the file's key `project`
    env: str = ""
    environments: tuple[str, ...] = ()  # the names of all the file's environments
    stages: tuple[tuple[str, ...], ...] = (("",),)  # the kubeconfig contexts of each stage
    other_contexts: tuple[str, ...] = ()  # those of the environment that `stages` was narrowed to leave out
    selection: Selection = field(default_factory=Selection)  # the releases that commands act on
    standalone: bool = False  # it is about one release, and does not know what other releases there are
    destinations: Mapping[str, str] = field(default_factory=dict)  # the context for each release's `destination`
    read_again: Callable[[], Self] | None = field(default=None, repr=False)  # with the cluster's inputs as they are now

    @classmethod
    def of(cls, name: str, source: Sources | Manifest | None = None) -> Self:
        """The project of one release that no file describes."""
        return cls(releases_on=lambda _: [_with_source(ProjectRelease(name=name), source)], standalone=True)

    @property
    def contexts(self) -> list[str]:
        return [context for stage in self.stages for context in stage]

    @property
    def releases(self) -> tuple[ProjectRelease, ...]:
        """All releases, context by context, each in the file's order."""
        return tuple(release for context in self.contexts for release in self.releases_on(context))

    def listed(self) -> Iterator[ProjectRelease]:
        """Internal: enough of `releases` to show every name and label. A context is filled in when it is reached."""
        for context in self.contexts[:1] if self.part_on else self.contexts:
            yield from self.releases_on(context)

    def only(self, names: Collection[str]) -> Self:
        """Internal: the project with at least these releases, and without the others if that saves filling them in."""
        if not (part_on := self.part_on):
            return self
        return dataclasses.replace(self, releases_on=cache(lambda context: part_on(context, names)))

    def on(self, context: str) -> tuple[ProjectRelease, ...]:
        """The releases that are enabled on that context."""
        return tuple(each for each in self.releases_on(context) if each.enabled)

    @property
    def selected(self) -> str | None:
        """The name of the selected release, if the selection is just one name."""
        return self.selection.name

    def chosen(self, context: str) -> tuple[ProjectRelease, ...]:
        """The releases that a command acts on there. Raises InputError if a name or label matches on no context."""
        _ = self._is_checked
        return self.matching(context)

    def matching(self, context: str) -> tuple[ProjectRelease, ...]:
        """Internal: the enabled releases that are selected there, whether or not the selection is valid."""
        return selected_in(self.on(context), self.selection)

    def check_selection(self, found: Collection[str] = ()) -> None:
        """Internal: refuse a selection that matches nothing, apart from the names that were `found` elsewhere."""
        self.selection.check(self.listed(), str(self.path or "the project"), self.env, found)

    @cached_property
    def _is_checked(self) -> bool:
        self.check_selection()
        return True

    @property
    def unreadable(self) -> tuple[ProjectRelease, ...]:
        """The releases that a command would act on, but that cannot be read."""
        # Only a repository has such releases, and it has one context. A file's other contexts are slow to fill in.
        return tuple(each for each in self.chosen(next(self.contexts_to_visit())) if each.error)

    def readable(self) -> Self:
        """The project without the releases that cannot be read. One that is named stays, so that it is refused."""
        self.check_selection()
        named = self.selection.exact_names

        def kept(context: str) -> list[ProjectRelease]:
            releases = [each for each in self.releases_on(context) if not each.error or each.name in named]
            names = {each.name for each in releases}
            return [msgspec.structs.replace(r, needs=tuple(filter(names.__contains__, r.needs))) for r in releases]

        selection = dataclasses.replace(self.selection, strict=False)  # it may match only what is left out
        return dataclasses.replace(self, releases_on=cache(kept), selection=selection)

    def with_errors(self, causes: Mapping[str, str]) -> Self:
        """Internal: the project in which these releases count as unreadable."""

        def changed(release: ProjectRelease) -> ProjectRelease:
            if release.name not in causes:
                return release
            return msgspec.structs.replace(release, sources=Sources(()), error=causes[release.name])

        return self._with_each(changed)

    def with_given(self, files: Sequence[str | Path]) -> Self:
        """Internal: the project whose releases look for their `valuesFrom` in these files too."""
        return self._with_each(lambda each: msgspec.structs.replace(each, given=tuple(files))) if files else self

    def without_keys(self) -> Self:
        """The project with a digest for each value that cannot be decrypted. This is for comparing, not deploying."""

        def changed(release: ProjectRelease) -> ProjectRelease:
            return msgspec.structs.replace(release, sources=release.keyless, error="") if release.keyless else release

        return self._with_each(changed)

    def _with_each(self, change: Callable[[ProjectRelease], ProjectRelease]) -> Self:
        changed = dataclasses.replace(self, releases_on=cache(lambda place: list(map(change, self.releases_on(place)))))
        if part_on := self.part_on:
            return dataclasses.replace(changed, part_on=lambda place, names: list(map(change, part_on(place, names))))
        return changed

    def contexts_to_visit(self) -> Iterator[str]:
        """The contexts on which a selected release is enabled, or all if there is no such context."""
        is_found = False
        for context in self.contexts:
            if self.selection and not self.part_on and self.matching(context):
                is_found = True
                yield context
        if not is_found:
            yield from self.contexts

    def select(self, name: str | Selection, *, namespace: str | None = None, **sources: Any) -> Self:
        """The project with these releases selected, by a name, a glob or a `Selection`.

        If that is just one name, `namespace` and any keywords of `Sources` are laid over that release's.
        """
        selection = Selection.of(name)
        if not (one := selection.name):
            if namespace or sources:
                raise InputError("a namespace, sources and values are for one release, so select it by its name")
            return dataclasses.replace(self, selection=selection)

        def changed(release: ProjectRelease) -> ProjectRelease:
            if release.name != one:
                if not self.standalone:
                    return release
                # Under another name, the file's one release must not take the place of the one that the file names.
                stored_name = "" if release.name else release.stored_name
                release = msgspec.structs.replace(release, name=one, stored_name=stored_name)
            own = sources_with(release.sources, **sources)
            return msgspec.structs.replace(release, sources=own, namespace=namespace or release.namespace)

        return dataclasses.replace(self._with_each(changed), selection=selection)

    def alone(self, name: str, source: Sources | Manifest | None = None, namespace: str | None = None) -> Self:
        """The project of just that release, for a command on one cluster. The file need not have the release."""
        project = self.select(name, namespace=namespace)
        if len(contexts := tuple(project.contexts_to_visit())) > 1:
            raise InputError(f"{self.env} has several clusters; give --context with one of {first_few(contexts, 10)}")
        listed = project.releases_on(contexts[0])
        release = next((each for each in listed if each.name == name), ProjectRelease(name=name, namespace=namespace))
        release = _with_source(msgspec.structs.replace(release, needs=(), enabled=True), source)
        # Outside an environment, a file has no say over a release that it does not name.
        is_ours = self.env or any(each.name in (name, "") for each in self.releases_on(contexts[0]))
        alone = dataclasses.replace(self, releases_on=lambda _: [release], stages=(contexts,), selection=Selection())
        path = self.path if is_ours or self.environments else None
        return dataclasses.replace(alone, part_on=None, standalone=True, path=path)


def selected_in(releases: Sequence[ProjectRelease], selection: Selection) -> tuple[ProjectRelease, ...]:
    """Return those of one context's releases that are selected, in their order."""
    names = {each.name for each in releases if selection.matches(each)}
    if selection.with_needs:
        names |= needed_in({each.name: each for each in releases}, names)
    return tuple(each for each in releases if each.name in names)


def refuse_same_identity(releases: Iterable[ProjectRelease], default_namespace: str | None = None) -> None:
    """Refuse two enabled releases that would be one and the same on a cluster."""
    firsts: dict[tuple[str, str | None, str], ProjectRelease] = {}
    for release in (each for each in releases if each.enabled and not each.error):
        namespace = release.namespace or default_namespace
        first = firsts.setdefault((release.destination, namespace, release.release_name), release)
        if first is not release:
            place = f"namespace {namespace}" if namespace else "the same namespace"
            raise InputError(
                f"{release.origin}: release {release.name} would be {release.release_name} in {place}, as release "
                f"{first.name} at {first.origin} is; give one of them another releaseName or namespace"
            )


def needed_in(releases: Mapping[str, ProjectRelease], names: Iterable[str]) -> set[str]:
    """Return the releases that the named ones need, directly or through others."""
    found, waiting = set[str](), list(names)
    while waiting:
        if release := releases.get(waiting.pop()):
            waiting += (each for each in release.needs if each not in found)
            found.update(release.needs)
    return found


def _with_source(release: ProjectRelease, source: Sources | Manifest | None) -> ProjectRelease:
    if isinstance(source, Manifest):
        return msgspec.structs.replace(release, sources=Sources(()), manifest=source)
    if isinstance(source, Sources):
        return msgspec.structs.replace(release, sources=source)
    if source is not None:
        raise InputError(f"expected a Manifest or Sources, not {type(source).__name__}: see moorage.load")
    return release
