"""What a packaged chart holds."""

import hashlib
import io
import re
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from moorage.errors import InputError
from moorage.manifest.definition import dig
from moorage.sources.fetch.tar import DAMAGE, members_of
from moorage.sources.limits import MAX_DEPTH, Budget, too_deep

_IN_A_CHART = "[^/]+/(charts/[^/]+/)*"
CRDS = re.compile(f"{_IN_A_CHART}crds/")
TEMPLATES = re.compile(f"{_IN_A_CHART}templates/")
_SUBCHART = re.compile(rf"{_IN_A_CHART}charts/[^/]+\.tgz")
_LOCKS = ("/Chart.lock", "/requirements.lock")  # they say when the dependencies were fetched


@dataclass(frozen=True)
class ChartArchive:
    files: Mapping[str, bytes]  # by path, with the subcharts unpacked
    checksums: list[str]

    @property
    def metadata(self) -> Any:
        """Chart.yaml with every value as text, or version 1.10 would become 1.1. It is None if the file is broken."""
        text = next((data for path, data in self.files.items() if path.split("/")[1:] == ["Chart.yaml"]), b"")
        with suppress(yaml.YAMLError):
            return yaml.load(text, yaml.BaseLoader)
        return None

    @property
    def version(self) -> str:
        return str(dig(self.metadata, "version") or "")

    def with_files(self, laid_over: Mapping[str, bytes | None]) -> "ChartArchive":
        """The chart with these files added, replaced or removed, by their paths in its folder."""
        if not laid_over:
            return self
        folder = next(iter(self.files), "").partition("/")[0]
        files = {f"{folder}/{path}": data for path, data in laid_over.items()}
        kept = {path: data for path, data in {**self.files, **files}.items() if data is not None}
        checksums = [each for each in self.checksums if each.rpartition(" ")[0] not in files]
        checksums += (f"{path} {hashlib.sha256(kept[path]).hexdigest()}" for path in files.keys() & kept.keys())
        return ChartArchive(kept, sorted(checksums))


def read_archive(data: bytes, name: str) -> ChartArchive:
    files: dict[str, bytes] = {}
    checksums = []
    try:
        for path, content in _unpacked(data, "", name, Budget()):
            if path in files and path.endswith("/Chart.yaml"):  # Helm packs two versions of a subchart as one folder
                folder, aside = path.removesuffix("Chart.yaml"), path.replace("/Chart.yaml", f"-{len(files)}/")
                files = {each.replace(folder, aside, 1): kept for each, kept in files.items()}
            files[path] = content
            checksums += [] if path.endswith(_LOCKS) else [f"{path} {hashlib.sha256(content).hexdigest()}"]
    except DAMAGE:
        raise InputError(f"{name} is not a chart's archive, or is damaged") from None
    return ChartArchive(files, sorted(checksums))


def write_archive(file: Path, files: Mapping[str, bytes]) -> None:
    with tarfile.open(file, "w:gz", compresslevel=0) as archive:
        for path, data in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def _unpacked(data: bytes, folder: str, name: str, budget: Budget) -> Iterator[tuple[str, bytes]]:
    if folder.count("/") > MAX_DEPTH:
        raise too_deep(name)
    for member, content in members_of(data, name, budget):
        if member.isfile():
            path = f"{folder}/{member.name.partition('/')[2]}" if folder else member.name
            if _SUBCHART.fullmatch(path):
                yield from _unpacked(content, path.removesuffix(".tgz"), name, budget)
            else:
                yield path, content
