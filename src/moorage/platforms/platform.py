"""What a platform is, and what it may ask about the cluster and the release."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

from moorage.errors import InputError, MoorageError
from moorage.kube.errors import ApiError
from moorage.kube.limiter import EARLY
from moorage.manifest.definition import Json
from moorage.manifest.manifest import Manifest, Transform

if TYPE_CHECKING:
    from moorage.kube.client import Client
    from moorage.kube.discovery import Discovery


@dataclass(eq=False, repr=False)
class Site:
    """The release, and a read-only view of the cluster that it goes to. moorage makes it for a platform's functions.

    During detection the manifest is empty. Without a cluster, nothing is served and every read finds nothing.
    """

    _client: "Client | None"
    _discovery: "Discovery | None"
    manifest: Manifest = field(default_factory=Manifest)
    _: KW_ONLY
    namespace: str = ""  # for objects that name none
    grant_privilege: bool = False
    notes: list[str] = field(default_factory=list, init=False)  # shown to the user

    def serves(self, api_version: str) -> bool:
        return self._discovery is not None and api_version in self._discovery.api_versions

    async def find(self, api_version: str, kind: str, name: str = "", *, namespace: str = "") -> list[Json]:
        """The objects of a kind, or the one with this name. Where it may not look, it finds none and notes why."""
        wanted = f"{kind} {name}".rstrip()
        if self._client is None or self._discovery is None:
            self.notes.append(f"cannot read {wanted} without a cluster, so what depends on it is left as written")
            return []
        group, _, version = api_version.rpartition("/")
        if not (resource := self._discovery.find(group, kind, version)):
            return []
        try:
            if not name:
                return await self._client.list(resource, namespace)
            found = await self._client.get(resource, namespace, name, priority=EARLY)
        except ApiError as error:
            if error.status != 403:
                raise
            self.notes.append(f"may not read {wanted}, so what depends on it is left as written: {error}")
            return []
        return [found] if found else []


@dataclass(frozen=True, slots=True, kw_only=True)
class Platform:
    """A kind of cluster, and what a release needs on it. Its functions only read: moorage does the writing.

    The hooks return objects that join the release, and are applied before or after everything else in it.
    """

    name: str
    detect: Callable[[Site], Awaitable[bool]]
    transforms: Callable[[Site], Awaitable[Iterable[Transform]]] | None = None
    pre_install: Callable[[Site], Awaitable[Iterable[Json]]] | None = None
    post_install: Callable[[Site], Awaitable[Iterable[Json]]] | None = None


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turns a crash in a platform's code, which may be anyone's, into an error that names the platform."""
    try:
        yield
    except MoorageError:
        raise
    except Exception as error:
        raise InputError(
            f"the platform {name} failed with {type(error).__name__}: {error}; "
            "repair or uninstall it, or choose another with --platform NAME or --platform none"
        ) from error
