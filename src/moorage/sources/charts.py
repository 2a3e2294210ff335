"""Getting a chart, and telling Helm the user's values."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Origin
from moorage.manifest.shape import as_json
from moorage.sources.fetch.urls import public_name
from moorage.sources.helm import Renderer, scratch_folder
from moorage.sources.locate import is_chart_name, is_remote
from moorage.sources.pull import pulled
from moorage.sources.reading import Reading
from moorage.sources.spec import assigned_files
from moorage.sources.subcharts import with_dependencies
from moorage.sources.yaml_reader import decode, read_documents
from moorage.sources.yaml_writer import to_yaml


def open_chart(chart: Path, reading: Reading, name: str = "") -> Renderer:
    """A chart's folder or archive, with the user's values."""
    name, sources = name or reading.name(chart), reading.sources
    values = [_values(file, reading) for file in sources.values]
    files = [(key, _content(file, reading)) for each in sources.set_file for key, file in assigned_files(each)]
    assignments = {"--set-json": sources.set_json, "--set": sources.set, "--set-string": sources.set_string}
    flags = [f"{flag}={expression}" for flag, expressions in assignments.items() for expression in expressions]
    flags += [] if sources.skip_crds else ["--include-crds"]
    with with_dependencies(chart, reading) as whole:
        return Renderer(whole, reading, name, values, flags, files)


def open_remote_chart(reference: str, reading: Reading) -> Renderer:
    """`oci://…`, `repository/name`, the URL of an archive, or a name in the sources' repository."""
    name, sources = public_name(reference), reading.sources
    repo = sources.repo if is_chart_name(reference) else None
    with ExitStack() as stack:
        if reference.lower().startswith(("http://", "https://")) and not sources.ca_file:
            archive = stack.enter_context(scratch_folder()) / "chart.tgz"
            archive.write_bytes(reading.download(reference))
        else:
            try:
                archive = stack.enter_context(pulled(reference, sources.chart_version, reading, repo=repo))
            except InputError as error:
                raise InputError(f"{_doubt(reference, repo)}{error}") from None
        return open_chart(archive, reading, name)


def _doubt(reference: str, repo: str | None) -> str:
    """What to say first, if a path may have been meant."""
    if repo:
        return f"{reference}: write ./{reference} for the folder; taken as a chart, " * Path(reference).exists()
    return "" if is_remote(reference) else f"{public_name(reference)}: no such file or folder; taken as a chart, "


def _read(file: str | Path, reading: Reading) -> tuple[str, bytes]:
    """The name and content of a file, a URL or standard input."""
    if file != "-" and not is_remote(file):
        path = (reading.root or Path()) / file
        return reading.name(path), reading.data(path)
    if reading.root:
        raise InputError("values come from a URL or standard input, and a confined source may fetch nothing")
    if file != "-":
        return public_name(file), reading.download(str(file))
    if "-" in reading.sources.paths:
        raise InputError("standard input cannot hold both objects and values; put one of them in a file")
    return "<stdin>", reading.stdin


def _content(file: str, reading: Reading) -> bytes:
    """For --set-file, which Helm also takes for files that are not text."""
    _, data = _read(file, reading)
    reading.values.add(data.decode(errors="replace"), "secret")
    return data


def _values(file: str | Path | Mapping[str, Any], reading: Reading) -> str:
    if isinstance(file, Mapping):
        name, text = "values", to_yaml([as_json(file, Origin("values"))])
    else:
        name, data = _read(file, reading)
        text = decode(data, name)
    for document in read_documents(text, name, reading.budget):  # Helm would blame our scratch copy
        if not isinstance(document.value, dict):
            raise InputError(f"{name}:{document.line}: values must be a mapping")
        reading.values.add(document.value)
    return text
