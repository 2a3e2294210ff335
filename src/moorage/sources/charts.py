"""Getting a chart, and telling Helm the user's values."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Origin
from moorage.manifest.shape import as_json
from moorage.sources.fetch.urls import public_name
from moorage.sources.helm import find_helm, scratch_folder, template
from moorage.sources.locate import is_remote
from moorage.sources.reading import Reading
from moorage.sources.renderers import run
from moorage.sources.yaml_reader import decode, read_documents
from moorage.sources.yaml_writer import to_yaml


def render_chart(chart: Path, reading: Reading, name: str = "") -> list[Definition]:
    """A chart's folder or archive, with the user's values, for the target release."""
    name = name or reading.name(chart)
    find_helm(name)  # say so before waiting for the cluster
    values = [_values(file, reading) for file in reading.sources.values]
    flags = ["--include-crds", *(f"--set={expression}" for expression in reading.sources.set)]
    return template(chart, reading.target(), reading, name=name, values=values, flags=flags)


def render_remote_chart(reference: str, reading: Reading) -> list[Definition]:
    """`oci://…`, `repository/name`, or the URL of an archive."""
    name = public_name(reference)
    with scratch_folder() as scratch:
        if reference.lower().startswith(("http://", "https://")):
            (scratch / "chart.tgz").write_bytes(reading.download(reference))
        else:
            _pull(reference, scratch, reading)
        return render_chart(next(scratch.glob("*.tgz")), reading, name)


def _pull(reference: str, folder: Path, reading: Reading) -> None:
    name, version = public_name(reference), reading.sources.chart_version
    flags = [f"--destination={folder}", *([f"--version={version}"] if version else [])]
    reading.values.add([part for part in re.split("[:/@?#&=]", reference) if part not in name], "credentials")
    try:
        run([find_helm(name), "pull", *flags, "--", reference], reading, what=f"helm pull {name}")
    except InputError as error:
        prefix = "" if is_remote(reference) else f"{name}: no such file or folder; taken as a chart, "
        raise InputError(f"{prefix}{error}") from None


def _values(file: str | Path | Mapping[str, Any], reading: Reading) -> str:
    if isinstance(file, Mapping):
        name, text = "values", to_yaml([as_json(file, Origin("values"))])
    elif not is_remote(file):
        path = (reading.root or Path()) / file
        name, text = reading.name(path), reading.text(path)
    elif reading.root:
        raise InputError("a values file is a URL, and a confined source may fetch nothing")
    else:
        name = public_name(file)
        text = decode(reading.download(str(file)), name)
    for document in read_documents(text, name, reading.budget):  # Helm would blame our scratch copy
        if not isinstance(document.value, dict):
            raise InputError(f"{name}:{document.line}: values must be a mapping")
        reading.values.add(document.value)
    return text
