"""A digest of all that sources are made from, taken without parsing or rendering them."""

import hashlib
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import msgspec

from moorage.errors import InputError
from moorage.manifest.shape import as_json
from moorage.sources.fetch.locate import CHARTS, Form, Source, locate_one
from moorage.sources.fetch.remote import RemoteFile
from moorage.sources.render.reading import Reading
from moorage.version import __version__

MOST_FILES = 10_000  # in a chart's folder; with more, Helm has to say which of them belong to it


def fingerprint(reading: Reading, settings: object, *, afresh: bool = False) -> str:
    """Empty if that cannot be told: kustomize and Jsonnet may read any file. Reading says what else is wrong.

    A chart's folder is looked at once a run, unless `afresh`.
    """
    sources = reading.sources
    try:
        located = [locate_one(given, reading) for given in sources.paths]
        if any(source.form in (Form.KUSTOMIZE, Form.TANKA) for found in located for source in found):
            return ""
        parts = [[_part(source, reading, afresh) for source in found] for found in located]
        patches = [
            (
                dict(each.target),
                _plain((reading.root or Path()) / each.patch, reading)
                if isinstance(each.patch, Path)
                else as_json({"": each.patch}),
            )
            for each in sources.patches
        ]
    except (InputError, OSError):
        return ""
    return _digest(
        msgspec.json.encode(
            [own_version(), settings, parts, patches, dict(sources.images), sorted(reading.decrypted)], order="sorted"
        )
    )


def _part(source: Source, reading: Reading, afresh: bool) -> object:
    name = source.where if source.form in (Form.URL, Form.REMOTE_CHART) else reading.name(Path(source.where))
    with reading.inside(source.checkout):
        if source.form in CHARTS:
            return name, _chart(source, reading, afresh)
        if source.form is Form.FILE:
            return name, _plain(Path(source.where), reading)
        data = reading.stdin if source.form is Form.STDIN else reading.fetch(RemoteFile(source.where)).data
        return name, _digest(reading.plain(data, name))


def _plain(file: Path, reading: Reading) -> str:
    """An encrypted file is decrypted all the same, so that a run without its key is refused as ever."""
    return _digest(reading.plain(reading.data(file), reading.name(file)))


def _chart(source: Source, reading: Reading, afresh: bool) -> object:
    from moorage.sources.fetch.chart_archive import read_archive
    from moorage.sources.render.helm.renderer import run_helm
    from moorage.sources.render.helm.values import archive_of, settings_of, values_of

    settings, path, once = settings_of(source, reading.sources), Path(source.where), reading.fetcher.once
    content: object = None
    if source.form is Form.CHART:
        look: Callable[[], str] = partial(_local_chart, path, reading)
        content = look() if afresh else once(("digest", path), look)
    if not content:
        archive = archive_of(source, settings, reading)
        content = _digest(archive) if source.form is Form.REMOTE_CHART else read_archive(archive, str(path)).checksums
    helm = once("helm version", lambda: run_helm(["version", "--short"], reading, reading.name(path)))
    return content, values_of(settings, reading), helm


def _local_chart(chart: Path, reading: Reading) -> str:
    """Empty unless the folder's files are sure to be all that it is made from."""
    if chart.is_file():
        return _digest(reading.allowed(chart).read_bytes())
    declared = b"".join(
        f.read_bytes() for name in ("Chart.yaml", "requirements.yaml") if reading.allowed(f := chart / name).is_file()
    )
    if b"dependencies" in declared:  # these may come from elsewhere
        return ""
    checksums: list[str] = []
    for file in _files(chart):
        if len(checksums) == MOST_FILES or not reading.allowed(file).is_file():
            return ""
        with file.open("rb") as stream:
            checksums.append(f"{file.relative_to(chart)} {hashlib.file_digest(stream, 'sha256').hexdigest()}")
    return _digest(os.fsencode("\0".join(sorted(checksums))))


def _files(folder: Path) -> Iterator[Path]:
    """A link to a folder is among them, and is not followed."""
    for parent, folders, files in os.walk(folder):
        folders[:] = (name for name in folders if name != ".git")
        yield from (Path(parent, name) for name in (*files, *(f for f in folders if Path(parent, f).is_symlink())))


@cache
def own_version() -> str:
    """The code that reads sources may change while the version's number stays."""
    package = Path(__file__).parents[2]
    files = sorted(file for part in ("manifest", "platforms", "sources") for file in (package / part).rglob("*.py"))
    return _digest(b"".join([__version__.encode(), *(file.read_bytes() for file in files)]))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
