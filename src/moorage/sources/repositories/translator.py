"""What the reader of a repository asks of a translator, and what it lends to one."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from moorage.manifest.definition import Definition, GroupKind, Ref
from moorage.sources.fetch.remote import RemoteFile, Repository
from moorage.sources.files import Tree
from moorage.sources.process import Runner
from moorage.sources.project.sources import Given, LockFile, Sources, Step, Translated
from moorage.sources.render.given import GivenValues
from moorage.sources.repositories.inputs import Inputs
from moorage.sources.repositories.mirrors import MirroredFetcher
from moorage.sources.repositories.worktree import WorkTree

RENDER_SECONDS = 300.0  # for the programs that render one release, since a pull request may make them loop


class Child(NamedTuple):
    """A controller's object, and the objects that were rendered with it."""

    definition: Definition
    siblings: Sequence[Definition] = ()


class Translation(NamedTuple):
    """The release that a controller's object stands for."""

    sources: Sources
    namespace: str
    needs: Sequence[Ref] = ()  # other controllers' objects
    options: Mapping[str, Any] = {}  # keywords of `apply`
    destination: str = ""
    suspended: bool = False
    release_name: str = ""  # the name that it should have on a cluster, if that is not the object's own
    ignored_in: Callable[[Sequence[Definition]], Sequence[str]] = lambda _: ()  # gives `ignore_paths` for its objects


class Files(NamedTuple):
    """A source's files. Nothing outside the tree may be read."""

    tree: Tree
    commit: str = ""

    @property
    def top(self) -> Path:
        assert self.tree.top
        return self.tree.top


@dataclass
class Reading:
    """What one translation may use. Translations run in threads, and `fetcher.once` shares work between them."""

    work_tree: WorkTree
    fetcher: MirroredFetcher
    inputs: Inputs
    lock: LockFile | None = None
    deadline: float = math.inf  # for the whole repository, on the monotonic clock
    warnings: list[str] = field(default_factory=list)
    lacking_key: str = ""  # why the release can be compared, but not deployed
    unverified: str = ""  # says which object asks for a signature to be verified
    awaited: Ref | None = None  # a missing input that running the releases in `needs` may bring about
    needs: Sequence[Ref] = ()

    @property
    def time_limit(self) -> float:
        """The seconds that a rendering which starts now may take."""
        return max(min(RENDER_SECONDS, self.deadline - time.monotonic()), 0)

    @property
    def may_cache(self) -> bool:
        """Whether what is built from the inputs so far may be kept on disk."""
        return self.fetcher.policy.cache != "nothing" and not self.inputs.decrypted

    def git(self, url: str, ref: str | None, is_range: bool = False) -> Files:
        """The files of a git source: the working tree if the source is this repository, or else a checkout."""
        here = Files(self.work_tree.tree, self.work_tree.commit)
        if not is_range and self.work_tree.is_named_by(url, ref):
            return here
        fetched = self.fetcher.get(repository := Repository(url, ref, is_range), self.lock)
        if fetched.folder == self.work_tree.top:
            return here
        if self.fetcher.policy.is_comparison and self.work_tree.may_be_fork_of(url):
            name = repository.asked.source
            self.warnings.append(
                f"{name} has this repository's name but is none of its remotes, so it is fetched; "
                f"if this is a fork of it, give --mirror {name}=. to see your changes"
            )
        return Files(Tree(fetched.folder, True, repository.asked.source, fetched.gaps), fetched.pin.commit)

    def remote(self, base: RemoteFile | Repository) -> bytes | Tree:
        """Fetches what a kustomization names by a URL."""
        if isinstance(base, RemoteFile):
            return self.fetcher.get(base, self.lock).data
        return self.git(base.url, base.ref).tree

    def skip_verification(self, definition: Definition) -> None:
        """Notes that this object asks for a signature to be verified, so that the release is not deployed."""
        self.unverified = f"{definition!r} asks for a signature to be verified, which moorage cannot do"

    def lack_key(self, cause: str) -> None:
        self.lacking_key = self.lacking_key or cause

    def hide(self, values: Iterable[str]) -> None:
        """Keeps these values out of every output but `render`, also in the releases that this one defines."""
        self.inputs.decrypted.update(values)

    def in_time(self, sources: Sources) -> Sources:
        """Returns the sources, with less time for their renderers if the reading's deadline is near."""
        limit = self.time_limit
        return sources if limit == sources.time_limit else replace(sources, time_limit=limit)

    def runner(self, tree: Tree) -> Runner:
        hide = GivenValues(Sources(()), self.inputs.decrypted).hidden_in
        return Runner(tree, self.time_limit, hide=hide, is_in_operator=not self.fetcher.policy.as_user)

    def sources(self, paths: Sequence[Given], steps: Sequence[Step] = (), commit: str = "") -> Sources:
        """Confined sources, which share this reading's fetcher. Call this last, as it takes the values to hide."""
        translated = Translated(tuple(steps), frozenset(self.inputs.decrypted), tuple(self.warnings))
        top, fetcher = self.work_tree.top, self.fetcher
        sources = Sources(
            paths, root=top, time_limit=RENDER_SECONDS, commit=commit, fetcher=fetcher, translated=translated
        )
        return replace(sources, lock=self.lock.path, lock_env=self.lock.env) if self.lock else sources


class Translator(Protocol):
    child_kinds: frozenset[GroupKind]  # of the objects that the controller acts on

    def roots(self, path: str | Path, reading: Reading) -> tuple[Sequence[Definition], WorkTree]:
        """The objects that the user's path stands for, and the work tree with their sources noted by `with_root`.

        Those that are no children serve as inputs.
        """

    def translate(self, child: Child, reading: Reading) -> Translation | Sequence[Definition]:
        """The object's release, or the objects that it generates. An InputError makes this part unreadable."""
