"""The files of an OCI artifact's layer."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from moorage.errors import InputError
from moorage.sources.fetch.tar import DAMAGE, members_of
from moorage.sources.files import Tree
from moorage.sources.limits import MAX_DEPTH, Budget, too_deep


def files_in(
    archive: bytes, name: str, on_link: Callable[[str, str], None] | None = None
) -> Iterator[tuple[str, bytes]]:
    """Yields each regular file of a gzipped tar archive. `on_link` gets each link, with its target as a symlink's."""
    try:
        for member, content in members_of(archive, name, Budget()):
            path = inner_path(member.name, name)
            if member.isfile():
                yield path, content
            elif on_link and member.issym():
                on_link(path, member.linkname.partition("\0")[0])  # where the system would end it
            elif on_link and member.islnk():
                on_link(path, "../" * path.count("/") + inner_path(member.linkname, name))
    except DAMAGE:
        raise InputError(f"{name} is not a gzipped tar archive, or is damaged") from None


def inner_path(written: str, name: str) -> str:
    """Returns the path as a relative one that stays inside the artifact's folder, or refuses it."""
    path = posixpath.normpath(written)
    if path.startswith("/") or path.partition("/")[0] == "..":
        raise InputError(f"{name} holds the path {written!r}, which leads outside it")
    if path.count("/") > MAX_DEPTH:
        raise too_deep(name)
    return path


@contextmanager
def writing(tree: Tree, inner: str) -> Iterator[Path]:
    """Gives the path for a new file of the tree, whose folder then exists."""
    path = tree.allowed(tree.path(inner))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    except OSError as error:
        raise InputError(f"cannot write {tree.name(path)}: {error.strerror}") from None
