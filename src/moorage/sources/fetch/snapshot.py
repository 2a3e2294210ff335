"""All that one release is rendered from, as it was when it was read."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from moorage.manifest.patches import Patch
from moorage.sources.fetch.remote import RemoteFile, Repository
from moorage.sources.fetch.sops_stand_ins import Encrypted
from moorage.sources.files import Tree
from moorage.sources.project.sources import Built, EditedKustomization, OriginOf, SecretValue, Sources, Told
from moorage.sources.project.values_from import ValuesFrom

Once = Callable[[Hashable, Callable[[], Any]], Any]  # as `Fetcher.once`


def unshared(_: Hashable, work: Callable[[], Any]) -> Any:
    """A `Once` that does the work each time."""
    return work()


class File(Struct, frozen=True):
    """The content of a file, a URL or standard input, decrypted if SOPS encrypted it."""

    name: str
    data: bytes
    lines: tuple[int, ...] | None = None  # where each document starts in the file as stored, if that is encrypted
    is_own: bool = False  # whether the user can edit it, unlike a URL or a file in a fetched repository


class ChartFolder(Struct, frozen=True):
    files: tuple[tuple[Path, bytes], ...]  # by their paths in the folder
    dependencies: tuple["ChartFolder | bytes", ...] = ()  # the folders and archives that charts/ lacks


class HelmChart(Struct, frozen=True):
    name: str
    content: ChartFolder | bytes  # bytes are an archive
    values: tuple[File, ...] = ()
    flags: tuple[str, ...] = ()
    set_files: tuple[tuple[str, bytes], ...] = ()
    told: Told = Told()
    laid_over: tuple[tuple[str, bytes | None], ...] = ()

    @property
    def given(self) -> list[bytes]:
        """The texts of all that the chart is given."""
        files = (data for _, data in (*self.set_files, *self.laid_over) if data)
        return [*(file.data for file in self.values), *files, *map(str.encode, self.flags)]


class Kustomization(Struct, frozen=True):
    """A folder for kustomize, which decides itself which files of the tree it reads."""

    folder: Path
    tree: Tree
    charts: tuple[tuple[Path, ChartFolder | bytes], ...] = ()  # its `helmCharts`, by where kustomize looks for each
    edits: EditedKustomization | None = None
    bases: tuple[tuple[RemoteFile | Repository, bytes | Tree], ...] = ()  # the remote ones, if it has charts


class TankaEnvironment(Struct, frozen=True):
    """An entry point for Jsonnet, which decides itself which files of the tree it reads."""

    entry: Path
    tree: Tree


Part = File | Built | HelmChart | Kustomization | TankaEnvironment
StandIns = tuple[tuple[str, str], ...]  # the stand-ins that are to give way to other values, each with its value


class Resolved(NamedTuple):
    """One of the user's paths, and what was found there."""

    name: str
    parts: tuple[Part, ...]


@dataclass(frozen=True, repr=False)
class Snapshot:
    sources: Sources  # for the settings that name no file
    # This does a piece of work once for all renderings of a run. Holding it also keeps the run's checkouts.
    once: Once
    paths: tuple[Resolved, ...]
    patches: tuple[tuple[Patch, File | None], ...] = ()  # each with its file, unless it is written inline
    commits: tuple[str, ...] = ()
    decrypted: frozenset[str] = frozenset()  # the values that were encrypted, or came from a Secret
    secrets: Mapping[bytes, frozenset[SecretValue]] = field(default_factory=dict)  # the same values, by file content
    warnings: tuple[str, ...] = ()
    encrypted: Mapping[str, Encrypted] = field(default_factory=dict)  # the files that were read without their key
    stand_ins: StandIns | None = None  # if this is set, what charts generate has stand-ins
    may_cache: bool = False  # whether its renderings may be kept on disk, which a tenant's may not
    origins: Mapping[HelmChart, tuple[OriginOf, ...]] = field(default_factory=dict)  # for each of a chart's `values`
    unread: tuple[ValuesFrom, ...] = ()  # the entries whose objects were not read, so that the charts have stand-ins
    size: int = 0  # the bytes that count against the limit on input

    @property
    def parts(self) -> Iterator[Part]:
        return (part for each in self.paths for part in each.parts)

    @property
    def has_charts(self) -> bool:
        return any(
            isinstance(part, HelmChart) or (isinstance(part, Kustomization) and part.charts) for part in self.parts
        )
