"""The files of an OCI artifact's layer."""

import io
import posixpath
import tarfile
import zlib
from collections.abc import Iterator

from moorage.errors import InputError
from moorage.sources.limits import Budget


def files_in(archive: bytes, name: str) -> Iterator[tuple[str, bytes]]:
    """Yields each regular file of a gzipped tar archive, by a relative path that stays inside its folder."""
    budget = Budget()
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as members:
            for member in members:
                budget.count_bytes(tarfile.BLOCKSIZE + member.size, name)
                path = posixpath.normpath(member.name)
                if path.startswith("/") or path.partition("/")[0] == "..":
                    raise InputError(f"{name} holds the path {member.name!r}, which leads outside it")
                if member.isfile() and (stream := members.extractfile(member)):
                    yield path, stream.read()
    except (tarfile.TarError, OSError, EOFError, zlib.error):
        raise InputError(f"{name} is not a gzipped tar archive, or is damaged") from None
