"""Reading a gzipped tar archive within a limit on its unpacked size."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator

from moorage.sources.limits import MIB, Budget

DAMAGE = tarfile.TarError, OSError, EOFError, zlib.error, ValueError, RecursionError


class _Counted(gzip.GzipFile):
    """Counts all that is unpacked, as tarfile reads a member's extended headers whole before it shows the member."""

    def __init__(self, archive: bytes, name: str, budget: Budget) -> None:
        super().__init__(fileobj=io.BytesIO(archive))
        self._place, self._budget = name, budget

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self._budget.count_bytes(len(data), self._place)
        return data


def members_of(archive: bytes, name: str, budget: Budget) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """Yields each member with its content. An archive that is cut short or damaged raises one of DAMAGE."""
    with _Counted(archive, name, budget) as unpacked, tarfile.open(fileobj=unpacked, mode="r|") as members:
        for member in members:
            if member.issparse():  # its holes take no room in the archive
                budget.count_bytes(member.size, name)
            stream = members.extractfile(member) if member.isfile() else None
            yield member, stream.read() if stream else b""
        while unpacked.read(MIB):  # gzip checks its content only at the end
            pass
