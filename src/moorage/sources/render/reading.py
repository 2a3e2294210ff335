"""One reading of a release's sources: what it may touch, and what it has used and noticed."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from moorage.errors import InputError
from moorage.manifest.chart import Chart
from moorage.manifest.definition import Definition, Origin, blaming
from moorage.manifest.shape import objects_in
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.remote import Fetched, Remote, RemoteChart, Repository
from moorage.sources.known_crds import KnownCrds
from moorage.sources.limits import MAX_BYTES, Budget
from moorage.sources.project.sources import ChartSource, Given, Sources, Target
from moorage.sources.render.ciphertext import MARK
from moorage.sources.render.given import GivenValues, without_values
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import decode, stream_documents

if TYPE_CHECKING:
    from moorage.sources.render.sops import Plain


@dataclass
class Reading:
    sources: Sources
    target: Callable[[], Target] = Target.named
    budget: Budget = field(default_factory=Budget)
    warnings: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    leaps: int = 0  # how far charts' clocks are set back, in a rendering that is only compared
    texts: dict[str, str] | None = None  # if given, it collects the text of each of the user's own plain files
    started: float = field(default_factory=time.monotonic)
    fetcher: Fetcher = field(default_factory=Fetcher)
    decrypted: set[str] = field(default_factory=set, repr=False)  # the values that were encrypted
    checkout: Path | None = None  # of the git source that is being read
    repositories: dict[Path, str] = field(default_factory=dict)  # each checkout's public name
    crds: KnownCrds | None = None

    def __post_init__(self) -> None:
        if self.sources.tenant:
            self._hide(self.sources.tenant.secrets)

    @property
    def root(self) -> Path | None:
        """Of a confined source. A repository that it names is confined in turn, to its own checkout."""
        return None if self.sources.root is None else self.checkout or Path(self.sources.root).resolve()

    @property
    def may_fetch(self) -> bool:
        return self.sources.root is None or self.sources.tenant is not None

    @property
    def boundary(self) -> Path | None:
        """The folder that no path or link may leave."""
        return self.checkout or self.root

    @cached_property
    def values(self) -> GivenValues:
        return GivenValues(self.sources)

    @cached_property
    def stdin(self) -> bytes:
        """Read once, since every chart and every cluster gets the same."""
        data = self.fetcher.once("<stdin>", lambda: sys.stdin.buffer.read(MAX_BYTES + 1))
        self.budget.count_bytes(len(data), "<stdin>")
        return data

    @contextmanager
    def inside(self, checkout: Path | None) -> Iterator[None]:
        before, self.checkout = self.checkout, checkout
        try:
            yield
        finally:
            self.checkout = before

    @contextmanager
    def hiding(self) -> Iterator[None]:
        """Passes an InputError's message through `hidden`."""
        try:
            yield
        except InputError as error:
            if (message := self.hidden(str(error))) == str(error):
                raise
            raise InputError(message) from None

    def blaming(self, given: Given) -> AbstractContextManager[None]:
        """Has an InputError begin with the line of the project file that names this, if one does."""
        origin = self.sources.written.origins.get(given.chart if isinstance(given, ChartSource) else given)
        return blaming(origin) if origin else nullcontext()

    def hidden(self, message: str) -> str:
        """The message without decrypted values, and with each checkout's folder called by its repository."""
        for folder, name in self.repositories.items():
            message = message.replace(f"{folder}{os.sep}", f"{name}//").replace(str(folder), name)
        return without_values(message, self.decrypted) if self.decrypted else message

    def seconds_left(self) -> float:
        limit = self.sources.time_limit
        return math.inf if limit is None else self.started + limit - time.monotonic()

    def allows(self, path: Path) -> bool:
        boundary = self.boundary
        return boundary is None or Path(os.path.realpath(path)).is_relative_to(boundary)

    def allowed(self, path: Path) -> Path:
        """The path, unless it leads out of the boundary."""
        if not self.allows(path):
            raise InputError(f"{public_name(self.name(path))} leads outside the source")
        return path

    def name(self, path: Path) -> str:
        """A confined source or a checkout lies in some scratch folder, whose name would tell its author nothing."""
        for folder, name in self.repositories.items():
            if path.is_relative_to(folder):
                return name if path == folder else f"{name}//{path.relative_to(folder)}"
        root = self.root
        return str(path.relative_to(root) if root and path.is_relative_to(root) else path)

    def text(self, path: Path) -> str:
        return decode(self.data(path), self.name(path))

    def data(self, path: Path) -> bytes:
        try:
            with self.allowed(path).open("rb") as file:
                return self._counted(file, self.name(path))
        except OSError as error:
            with self.blaming(path):
                raise InputError(f"cannot read {public_name(self.name(path))}: {error.strerror}") from None

    def fetch(self, remote: Remote) -> Fetched:
        with self.blaming(remote.chart if isinstance(remote, RemoteChart) else remote.url):
            fetched = (self.sources.tenant or self.fetcher).get(remote, self.sources.lock)
        self.budget.count_bytes(len(fetched.data), remote.asked)
        if isinstance(remote, Repository):
            self.repositories[fetched.folder] = remote.asked.source
        return fetched

    def plain(self, data: bytes, name: str) -> bytes:
        """A file's content, decrypted if SOPS encrypted it."""
        plain = self._decrypt(data, name)
        return plain.data if plain else data

    def _decrypt(self, data: bytes, name: str) -> "Plain | None":
        if MARK not in data:
            return None
        from moorage.sources.render.sops import decrypted

        if plain := decrypted(data, name, self):
            self._hide(plain.values)
        return plain

    def _hide(self, values: frozenset[str]) -> None:
        self.decrypted |= values
        self.values.add(list(values), "secret")

    def stream_text(self, stream: BinaryIO, name: str) -> str:
        return decode(self._counted(stream, name), name)

    def _counted(self, stream: BinaryIO, name: str) -> bytes:
        data = stream.read(MAX_BYTES + 1)
        self.budget.count_bytes(len(data), name)
        return data

    def objects(self, text: str, name: str) -> Iterator[Definition]:
        """The documents of the text, with each List's items in its place."""
        for document in stream_documents(text, name, self.budget, crds=self.crds):
            yield from objects_in(document.value, Origin(name, document.line), document.item_lines)

    def written(self, data: bytes, name: str, *, is_own: bool) -> Iterator[Definition]:
        """The objects in a manifest file. Those of an encrypted one have their lines in the file as it is stored."""
        if not (plain := self._decrypt(data, name)):
            text = decode(data, name)
            if is_own and self.texts is not None:
                self.texts[name] = text
            yield from self.objects(text, name)
            return
        documents = stream_documents(decode(plain.data, name), f"{name}, as decrypted", self.budget)
        for document, line in zip(documents, chain(plain.lines, repeat(1)), strict=False):
            if document.value != {}:  # what sops makes of an empty document
                yield from objects_in(document.value, Origin(name, line))

    def rendered(self, text: str, name: str) -> list[Definition]:
        """The objects in what a renderer made of this file. Lines of its output would mislead, so they have none."""
        origin = Origin(name)
        return [replace(each, origin=origin) for each in self.objects(text, f"{name}, as rendered")]
