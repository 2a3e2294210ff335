"""Charts, through the real Helm."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.kube.config import resolve
from moorage.manifest.definition import Definition, Origin
from moorage.manifest.shape import as_json
from moorage.sources.fetch.urls import public_name
from moorage.sources.locate import is_remote
from moorage.sources.reading import Reading
from moorage.sources.renderers import find, refuse_outward_links, run
from moorage.sources.spec import Target
from moorage.sources.yaml_reader import decode, read_documents
from moorage.sources.yaml_writer import to_yaml


def render_chart(chart: Path, reading: Reading, name: str = "") -> list[Definition]:
    """A chart's folder or archive, with the user's values, for the target release."""
    name = name or reading.name(chart)
    _helm(name)  # say so before waiting for the cluster
    values = [_values(file, reading) for file in reading.sources.values]
    flags = ["--include-crds", *(f"--set={expression}" for expression in reading.sources.set)]
    return template(chart, reading.target(), reading, name=name, values=values, flags=flags)


def render_remote_chart(reference: str, reading: Reading) -> list[Definition]:
    """`oci://…`, `repository/name`, or the URL of an archive."""
    name = public_name(reference)
    with _scratch() as scratch:
        if reference.lower().startswith(("http://", "https://")):
            (scratch / "chart.tgz").write_bytes(reading.download(reference))
        else:
            _pull(reference, scratch, reading)
        return render_chart(next(scratch.glob("*.tgz")), reading, name)


def template(
    chart: Path, target: Target, reading: Reading, *, name: str, values: Sequence[str], flags: Sequence[str]
) -> list[Definition]:
    """Renders twice, and warns of objects that differ. `values` holds the text of values files."""
    command = [_helm(name), "template", *flags, *_target_flags(target)]
    if reading.root:
        refuse_outward_links(reading.root, reading)
        command.append("--skip-schema-validation")  # a schema's $ref can name any file or URL
    with _scratch() as scratch, ThreadPoolExecutor(2) as threads:
        for index, text in enumerate(values):
            (file := scratch / f"values-{index}.yaml").write_bytes(text.encode())
            command.append(f"--values={file}")
        if target.cluster:
            (file := scratch / "kubeconfig").write_bytes(_kubeconfig(target.cluster))
            command += ["--dry-run=server", f"--kubeconfig={file}"]

        def render(folder: Path) -> dict[str, str]:
            # With an output folder, Helm 4 does not check the objects against a cluster that may lack their CRDs yet.
            arguments = [
                *command,
                f"--output-dir={folder}",
                "--",
                target.release,
                str(reading.allowed(chart).resolve()),
            ]
            run(arguments, reading, what=f"{name}: helm", variables={"PATH": os.environ.get("PATH", "")})
            return _rendered_files(folder, name, reading)

        first, second = threads.map(render, [scratch / "first", scratch / "second"])
    objects = [definition for file, text in first.items() for definition in reading.rendered(text, file)]
    if first != second:
        again = {each.ref: each.body for file, text in second.items() for each in reading.rendered(text, file)}
        reading.warnings += [
            f"{each!r} renders differently each time; unless the chart keeps what it generates with lookup, "
            "every apply will change it"
            for each in objects
            if again.get(each.ref) != each.body
        ]
    return objects


def _helm(name: str) -> str:
    return find(name, "helm", package="kubernetes-helm")


@contextmanager
def _scratch() -> Iterator[Path]:
    """A folder that only this user can read."""
    with tempfile.TemporaryDirectory(prefix="moorage-") as folder:
        yield Path(folder)


def _pull(reference: str, folder: Path, reading: Reading) -> None:
    name, version = public_name(reference), reading.sources.chart_version
    flags = [f"--destination={folder}", *([f"--version={version}"] if version else [])]
    reading.values.add([part for part in re.split("[:/@?#&=]", reference) if part not in name], "credentials")
    try:
        run([_helm(name), "pull", *flags, "--", reference], reading, what=f"helm pull {name}")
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


def _target_flags(target: Target) -> Iterator[str]:
    yield f"--namespace={target.namespace or 'default'}"
    if target.upgrade:
        yield "--is-upgrade"
    if target.kube_version:
        yield f"--kube-version={target.kube_version}"
    for version in sorted(target.api_versions):
        yield f"--api-versions={version}"


def _kubeconfig(cluster: Cluster) -> bytes:
    """Exactly our own access. Helm's flags would not do: in a pod, it may ignore them and look up as the operator."""
    access = resolve(cluster)
    return msgspec.json.encode(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "moorage",
            "contexts": [{"name": "moorage", "context": {"cluster": "moorage", "user": "moorage"}}],
            "clusters": [{"name": "moorage", "cluster": access.endpoint}],
            "users": [{"name": "moorage", "user": access.user}],
        }
    )


def _rendered_files(folder: Path, name: str, reading: Reading) -> dict[str, str]:
    """Each template's output, under the template's path. Helm puts the chart's own name first."""
    texts = {}
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        origin = "/".join([name, *file.relative_to(folder).parts[1:]]).removeprefix("./")
        with file.open("rb") as stream:
            texts[origin] = reading.stream_text(stream, origin)
    return texts
