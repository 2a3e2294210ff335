"""Charts, through the real Helm."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import msgspec

from moorage.kube.cluster import Cluster
from moorage.kube.config import resolve
from moorage.manifest.definition import Definition
from moorage.sources.confinement import refuse_outward_links
from moorage.sources.reading import Reading
from moorage.sources.renderers import find, run
from moorage.sources.spec import Target


def template(
    chart: Path, target: Target, reading: Reading, *, name: str, values: Sequence[str], flags: Sequence[str]
) -> list[Definition]:
    """Renders twice, and warns of objects that differ. `values` holds the text of values files."""
    command = [find_helm(name), "template", *flags, *_target_flags(target)]
    if reading.root:
        refuse_outward_links(reading.root, reading)
        command.append("--skip-schema-validation")  # a schema's $ref can name any file or URL
    with scratch_folder() as scratch, ThreadPoolExecutor(2) as threads:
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


def find_helm(name: str) -> str:
    return find(name, "helm", package="kubernetes-helm")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that only this user can read."""
    with tempfile.TemporaryDirectory(prefix="moorage-") as folder:
        yield Path(folder)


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
