"""What a packaged chart holds."""

import hashlib
import io
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from moorage.errors import InputError
from moorage.sources.limits import MAX_DEPTH, Budget, too_deep

_IN_A_CHART = "[^/]+/(charts/[^/]+/)*"
CRDS = re.compile(f"{_IN_A_CHART}crds/")
_TEMPLATES = re.compile(f"{_IN_A_CHART}templates/")
_SUBCHART = re.compile(rf"{_IN_A_CHART}charts/[^/]+\.tgz")
_NOW = re.compile(rb"\{\{[^}]*(?<![\w.$])now\b")


class ChartArchive:
    """Its files by path, with those of its subcharts unpacked."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data = data
        try:
            self._files = dict(_unpacked(data, "", name, Budget()))
        except (tarfile.TarError, OSError, EOFError, zlib.error):
            raise InputError(f"{name} is not a chart's archive, or is damaged") from None

    @property
    def metadata(self) -> bytes:
        return next((data for path, data in self._files.items() if path.split("/")[1:] == ["Chart.yaml"]), b"")

    @property
    def checksums(self) -> dict[str, str]:
        """Without the lock files, which say when the dependencies were fetched."""
        files = self._files.items()
        locks = ("/Chart.lock", "/requirements.lock")
        return {path: hashlib.sha256(data).hexdigest() for path, data in files if not path.endswith(locks)}

    @property
    def has_crds(self) -> bool:
        return any(map(CRDS.match, self._files))

    @property
    def reads_the_clock(self) -> bool:
        return any(b"now" in data and _NOW.search(data) for data in self._files.values())

    def write_without_templates(self, file: Path) -> None:
        with tarfile.open(file, "w:gz", compresslevel=0) as archive:
            for path, data in self._files.items():
                if not _TEMPLATES.match(path):
                    member = tarfile.TarInfo(path)
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))


def _unpacked(data: bytes, folder: str, name: str, budget: Budget) -> Iterator[tuple[str, bytes]]:
    if folder.count("/") > MAX_DEPTH:
        raise too_deep(name)
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:gz") as archive:
        for member in archive:
            budget.count_bytes(tarfile.BLOCKSIZE + member.size, name)
            if member.isfile() and (stream := archive.extractfile(member)):
                path = f"{folder}/{member.name.partition('/')[2]}" if folder else member.name
                if _SUBCHART.fullmatch(path):
                    yield from _unpacked(stream.read(), path.removesuffix(".tgz"), name, budget)
                else:
                    yield path, stream.read()
