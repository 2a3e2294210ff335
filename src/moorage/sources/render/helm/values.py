"""Getting a chart, and telling Helm the user's values."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Origin
from moorage.manifest.shape import as_json
from moorage.sources.fetch.locate import Form, Source, is_in_repo, is_remote
from moorage.sources.fetch.remote import RemoteChart, RemoteFile
from moorage.sources.fetch.subcharts import whole_archive
from moorage.sources.project.sources import ChartSource, GitSource, Sources, assigned_files
from moorage.sources.render.helm.renderer import Files, Renderer
from moorage.sources.render.reading import Reading
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import decode, read_documents
from moorage.sources.yaml.writer import to_yaml


def open_chart(source: Source, reading: Reading) -> Renderer:
    """A local or remote chart, with the user's values."""
    settings = settings_of(source, reading.sources)
    given = values_of(settings, reading)
    name = public_name(source.where) if source.form is Form.REMOTE_CHART else reading.name(Path(source.where))
    return Renderer(archive_of(source, settings, reading), reading, name, *given)


def archive_of(source: Source, settings: ChartSource, reading: Reading) -> bytes:
    """A folder is packaged once, however many releases and clusters use it."""
    if source.form is Form.REMOTE_CHART:
        return reading.fetch(remote_chart(settings, reading)).data
    key = "archive", source.where, settings.plain_http, settings.ca_file, reading.sources.lock
    return reading.fetcher.once(key, lambda: whole_archive(Path(source.where), settings, reading))


def values_of(settings: ChartSource, reading: Reading) -> tuple[list[str], list[str], Files]:
    """The text of the values files, Helm's flags, and the content for each --set-file."""
    with reading.inside(None):  # values are the user's own files, wherever the chart is
        values = [_values(file, reading) for file in settings.values]
        files = [(key, _content(file, reading)) for each in settings.set_file for key, file in assigned_files(each)]
    assignments = {"--set-json": settings.set_json, "--set": settings.set, "--set-string": settings.set_string}
    flags = [f"{flag}={expression}" for flag, expressions in assignments.items() for expression in expressions]
    flags += [] if settings.skip_crds else ["--include-crds"]
    return values, flags, files


def settings_of(source: Source, sources: Sources) -> ChartSource:
    """The chart's own settings, and then those of all the release's charts."""
    given = source.given
    own = given if isinstance(given, ChartSource) else ChartSource(source.where)
    if isinstance(given, GitSource):
        own = replace(own, values=given.values)
    return ChartSource(
        source.where,
        repo=own.repo or sources.repo if is_in_repo(own, sources) else None,
        version=sources.chart_version or own.version,
        values=(*own.values, *sources.values),
        set=(*own.set, *sources.set),
        set_string=(*own.set_string, *sources.set_string),
        set_file=(*own.set_file, *sources.set_file),
        set_json=(*own.set_json, *sources.set_json),
        skip_crds=own.skip_crds or sources.skip_crds,
        plain_http=own.plain_http or sources.plain_http,
        ca_file=own.ca_file or sources.ca_file,
    )


def remote_chart(settings: ChartSource, reading: Reading) -> RemoteChart:
    chart, repo, limit = str(settings.chart), settings.repo, reading.sources.time_limit
    return RemoteChart(chart, repo, settings.version, settings.plain_http, settings.ca_file, limit, _doubt(chart, repo))


def _doubt(reference: str, repo: str | None) -> str:
    """What to say first, if a path may have been meant."""
    if repo:
        return f"{reference}: write ./{reference} for the folder; taken as a chart, " * Path(reference).exists()
    return "" if is_remote(reference) else f"{public_name(reference)}: no such file or folder; taken as a chart, "


def _read(file: str | Path, reading: Reading) -> tuple[str, bytes]:
    """The name and the decrypted content of a file, a URL or standard input."""
    if file != "-" and not is_remote(file):
        path = (reading.root or Path()) / file
        name, data = reading.name(path), reading.data(path)
    elif reading.root and (file == "-" or not reading.may_fetch):
        raise InputError("values come from a URL or standard input, and a confined source may fetch nothing")
    elif file != "-":
        name, data = public_name(file), reading.fetch(RemoteFile(str(file))).data
    elif "-" in reading.sources.paths:
        raise InputError("standard input cannot hold both objects and values; put one of them in a file")
    else:
        name, data = "<stdin>", reading.stdin
    return name, reading.plain(data, name)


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
