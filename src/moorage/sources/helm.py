"""Charts, through the real Helm."""

import hashlib
import math
import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import yaml

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.chart import Chart, hook_name
from moorage.manifest.definition import Definition
from moorage.sources.chart_archive import CRDS, ChartArchive
from moorage.sources.reading import Reading
from moorage.sources.renderers import find, refuse_outward_links, run
from moorage.sources.spec import Target

_SOURCE = re.compile(r"^---\n# Source: (.*)\n", re.MULTILINE)
_TOO_OLD = {
    'invalid argument "server" for "--dry-run"': "3.13",
    "unknown flag: --skip-schema-validation": "3.16",
}
_WITH_CRDS = "--include-crds"

Files = Sequence[tuple[str, bytes]]
Output = list[tuple[str, str]]  # a template's path, which begins with the chart's own name, and its text


class _Hook(msgspec.Struct):
    path: str
    manifest: str


class _Info(msgspec.Struct):
    notes: str = ""


class _Release(msgspec.Struct):
    info: _Info
    manifest: str = ""
    hooks: list[_Hook] = []


def template(
    chart: Path,
    target: Target,
    reading: Reading,
    *,
    name: str,
    values: Sequence[str],
    flags: Sequence[str],
    files: Files = (),
) -> list[Definition]:
    """`values` holds the text of values files, and `files` the key and content of each --set-file.

    The reading keeps the means to render the chart again.
    """
    renderer = _Renderer(chart, reading, name, values, flags, files)
    reading.renderers.append(renderer.render)
    return renderer.render(target)


class _Renderer:
    def __init__(
        self, chart: Path, reading: Reading, name: str, values: Sequence[str], flags: Sequence[str], files: Files
    ) -> None:
        self._reading, self._name, self._values, self._flags, self._files = reading, name, values, flags, files
        self._path = reading.allowed(chart).resolve()
        if reading.root:
            refuse_outward_links(reading.root, reading)
        self._archive = ChartArchive(self._packaged(), name)
        given = msgspec.json.encode([self._archive.checksums, values, flags, files], order="sorted")
        self._inputs = hashlib.sha256(given).hexdigest()[:20]
        self._crds: list[Definition] | None = None

    def render(self, target: Target) -> list[Definition]:
        """A chart that is as it was deployed is rendered for the revision that it was rendered for then."""
        if deployed := next((chart for chart in target.deployed if chart.inputs == self._inputs), None):
            with suppress(InputError):  # it may refuse to be installed over what it has made
                return self._render(replace(target, revision=deployed.revision, upgrade=deployed.upgrade))
        return self._render(target)

    def _render(self, target: Target) -> list[Definition]:
        reading, notes = self._reading, ""
        with scratch_folder() as scratch, self._at_a_new_time():
            if not (chart := self._path).exists():  # it was fetched into a folder that is gone
                (chart := scratch / "chart.tgz").write_bytes(self._archive.data)
            if target.cluster:
                from moorage.sources.helm_proxy import with_proxy  # aiohttp is slow to import

                crds = self._own_crds(target)
                bodies = [each.body for each in crds if each.ref.group_kind == kinds.CRD]
                release = with_proxy(target.cluster, bodies, partial(self._dry_run, chart, target, scratch))
                _, *parts = _SOURCE.split(release.manifest)
                output = [*zip(parts[::2], parts[1::2], strict=True), *((h.path, h.manifest) for h in release.hooks)]
                objects, notes = self._objects(output), release.info.notes.strip()
            else:
                output = self._template(chart, target, scratch)
                crds = self._objects([each for each in output if CRDS.match(each[0])])
                objects = self._objects([each for each in output if not CRDS.match(each[0])])
        metadata = yaml.load(self._archive.metadata, yaml.BaseLoader)  # as text, or version 1.10 would become 1.1
        reading.charts.append(
            Chart(
                metadata["name"],
                metadata["version"],
                self._inputs,
                crds=tuple(each.ref.name for each in crds if each.ref.group_kind == kinds.CRD),
                revision=target.revision if target.upgrade else 1,
                upgrade=target.upgrade,
                notes=notes,
                hooks=tuple(filter(None, map(hook_name, objects))) if target.cluster else (),
            )
        )
        return crds + objects

    def _packaged(self) -> bytes:
        """Helm knows best which of a folder's files belong to the chart."""
        with scratch_folder() as scratch:
            if self._path.is_dir():
                self._run(["package", f"--destination={scratch}", "--", str(self._path)])
            return next(scratch.iterdir(), self._path).read_bytes()

    @contextmanager
    def _at_a_new_time(self) -> Iterator[None]:
        """Two renderings within one second would agree on `now`, and hide that it is generated."""
        times = self._reading.clock_read
        time.sleep(min(max(times.get(self._inputs, 0) - time.time(), 0), 1))
        yield
        if self._archive.reads_the_clock:
            times[self._inputs] = math.ceil(time.time())

    def _own_crds(self, target: Target) -> list[Definition]:
        """Those in crds/, of the subcharts that the values turn on. The templates may fail until these are served."""
        if self._crds is None:
            self._crds = []
            if _WITH_CRDS in self._flags and self._archive.has_crds:
                with scratch_folder() as scratch:
                    self._archive.write_without_templates(chart := scratch / "chart.tgz")
                    self._crds = self._objects(self._template(chart, target, scratch))
        return self._crds

    def _template(self, chart: Path, target: Target, scratch: Path) -> Output:
        folder = scratch / "output"
        flags = [*self._flags, f"--output-dir={folder}", *(f"--api-versions={v}" for v in sorted(target.api_versions))]
        if target.upgrade:
            flags.append("--is-upgrade")
        if target.kube_version:
            flags.append(f"--kube-version={target.kube_version}")
        self._run(["template", *flags, *self._arguments(chart, target, scratch)])
        output = []
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            with file.open("rb") as stream:
                path = file.relative_to(folder).as_posix()
                output.append((path, self._reading.stream_text(stream, self._origin(path))))
        return output

    def _dry_run(self, chart: Path, target: Target, scratch: Path, kubeconfig: bytes) -> _Release:
        """With its releases in memory, Helm renders as ever, but checks no object against the cluster."""
        earlier = {
            "name": target.release,
            "namespace": target.namespace,
            "version": target.revision - 1,
            "info": {"status": "deployed"},
            "chart": {"metadata": {}},
        }
        (scratch / "releases").write_bytes(msgspec.json.encode([earlier] if target.upgrade else []))
        (scratch / "kubeconfig").write_bytes(kubeconfig)
        reply = self._run(
            [
                "upgrade" if target.upgrade else "install",
                *("--dry-run=server", "--output=json", f"--kubeconfig={scratch / 'kubeconfig'}"),
                *(flag for flag in self._flags if flag != _WITH_CRDS),
                *self._arguments(chart, target, scratch),
            ],
            HELM_DRIVER="memory",
            HELM_MEMORY_DRIVER_DATA=str(scratch / "releases"),
            KUBECACHEDIR=str(scratch / "cache"),
        )
        try:
            return msgspec.json.decode(reply.splitlines()[-1] if reply else b"", type=_Release)
        except msgspec.DecodeError as error:
            raise InputError(f"{self._name}: helm did not print a release: {error}") from None

    def _arguments(self, chart: Path, target: Target, scratch: Path) -> Iterator[str]:
        if self._reading.root:
            yield "--skip-schema-validation"  # a schema's $ref can name any file or URL
        for index, text in enumerate(self._values):
            (file := scratch / f"values-{index}.yaml").write_bytes(text.encode())
            yield f"--values={file}"
        for index, (key, data) in enumerate(self._files):
            (file := scratch / f"file-{index}").write_bytes(data)
            yield f"--set-file={key}={file}"
        yield from (f"--namespace={target.namespace or 'default'}", "--", target.release, str(chart))

    def _run(self, arguments: Sequence[str], **variables: str) -> bytes:
        variables["PATH"] = os.environ.get("PATH", "")
        try:
            command = [find_helm(self._name), *arguments]
            return run(command, self._reading, what=f"{self._name}: helm", variables=variables)
        except InputError as error:
            if version := next((version for sign, version in _TOO_OLD.items() if sign in str(error)), None):
                raise InputError(f"{self._name} needs Helm {version} or later; the helm on PATH is older") from None
            raise

    def _objects(self, output: Output) -> list[Definition]:
        return [each for path, text in output for each in self._reading.rendered(text, self._origin(path))]

    def _origin(self, path: str) -> str:
        return f"{self._name}/{path.partition('/')[2]}".removeprefix("./")


def find_helm(name: str) -> str:
    return find(name, "helm", package="kubernetes-helm")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that only this user can read."""
    with tempfile.TemporaryDirectory(prefix="moorage-") as folder:
        yield Path(folder)
