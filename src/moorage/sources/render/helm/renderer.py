"""Charts, through the real Helm."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.chart import ANY_API, Chart, hook_name
from moorage.manifest.definition import Definition, Json
from moorage.manifest.generated import telling
from moorage.sources.fetch.chart_archive import CRDS, TEMPLATES, backdated, read_archive, write_archive
from moorage.sources.process import piped
from moorage.sources.project.sources import Target
from moorage.sources.render.helm.release import HelmRelease, by_template, rendered_objects
from moorage.sources.render.reading import Reading
from moorage.sources.render.renderers import find, refuse_outward_links, run
from moorage.sources.yaml.reader import decode, read_documents

_TOO_OLD = {
    'invalid argument "server" for "--dry-run"': "3.13",
    "unknown flag: --skip-schema-validation": "3.16",
}
_WITH_CRDS = "--include-crds"
_CAPABILITIES = re.compile(rb"""[."`]Capabilities\b(?!\.(?:Kube|Helm)Version)(?:\.APIVersions\.Has +"([\w./-]+)")?""")

Files = Sequence[tuple[str, bytes]]
Output = list[tuple[str, str]]  # a template's path, which begins with the chart's own name, and its text


class Renderer:
    """One chart with its values. `values` holds the text of values files, and `files` each --set-file's content."""

    def __init__(
        self,
        archive: bytes,
        reading: Reading,
        name: str,
        values: Sequence[str],
        flags: Sequence[str],
        files: Files = (),
    ) -> None:
        self._reading, self._name, self._values, self._flags, self._files = reading, name, values, flags, files
        self._archive = read_archive(archive, name)
        meant = [document.value for text in values for document in read_documents(text, name)]  # without comments
        self._inputs = _digest([self._archive.checksums, meant, flags, files])
        self._crds: list[Definition] | None = None
        texts = [data for path, data in self._archive.files.items() if not CRDS.match(path)]
        self._asks = _asked_about(
            [*texts, *(text.encode() for text in (*values, *flags)), *(data for _, data in files)]
        )

    def render(self, target: Target) -> list[Definition]:
        """A chart that is as it was deployed is rendered for the revision that it was rendered for then."""
        if deployed := next((chart for chart in target.deployed if chart.inputs == self._inputs), None):
            with suppress(InputError):  # it may refuse to be installed over what it has made
                return self._render(replace(target, revision=deployed.revision, upgrade=deployed.upgrade))
        return self._render(target)

    def _render(self, target: Target) -> list[Definition]:
        found: list[Json] = []
        crds = self._own_crds(target)
        if target.get:
            from moorage.sources.render.helm.proxy import with_proxy  # aiohttp is slow to import

            bodies = [*(each.body for each in crds if each.ref.group_kind == kinds.CRD), *target.crds]
            release = with_proxy(target.get, bodies, found.append, partial(self._dry_run, target))
            objects, notes = self._objects(release.templates), release.info.notes.strip()
        else:
            objects, notes = self._objects(self._template(target)), ""
        metadata = self._archive.metadata
        self._reading.charts.append(
            Chart(
                metadata["name"],
                metadata["version"],
                self._inputs,
                crds=tuple(each.ref.name for each in crds if each.ref.group_kind == kinds.CRD),
                revision=target.revision if target.upgrade else 1,
                upgrade=target.upgrade,
                notes=notes,
                hooks=tuple(filter(None, map(hook_name, objects))) if target.get else (),
                asks=self._asks,
                found=_digest(telling(found, [*crds, *objects], target.release, target.namespace)),
            )
        )
        return crds + objects

    def _own_crds(self, target: Target) -> list[Definition]:
        """Those in crds/, of the subcharts that the values turn on. The templates may fail until these are served."""
        if self._crds is None:
            files = {path: data for path, data in self._archive.files.items() if not TEMPLATES.match(path)}
            has_any = _WITH_CRDS in self._flags and any(map(CRDS.match, files))
            self._crds = self._objects(self._crd_files(files, target)) if has_any else []
        return self._crds

    def _template(self, target: Target) -> Output:
        printed = self._run(_templating(target), self._archive.files, target)
        return sorted(by_template(decode(printed, self._name))[1:], key=lambda each: each[0].split("/"))

    def _crd_files(self, chart: Mapping[str, bytes], target: Target) -> Output:
        """As files, since a CRD's text may have `# Source:` lines of its own. No value gets into them."""
        with scratch_folder() as folder:
            output = []
            self._run([*_templating(target), _WITH_CRDS, f"--output-dir={folder}"], chart, target)
            for file in sorted(path for path in folder.rglob("*") if path.is_file()):
                with file.open("rb") as stream:
                    path = file.relative_to(folder).as_posix()
                    output.append((path, self._reading.stream_text(stream, self._origin(path))))
        return output

    def _dry_run(self, target: Target, kubeconfig: bytes) -> HelmRelease:
        """With its releases in memory, Helm renders as ever, but checks no object against the cluster."""
        earlier = {
            "name": target.release,
            "namespace": target.namespace,
            "version": target.revision - 1,
            "info": {"status": "deployed"},
            "chart": {"metadata": {}},
        }
        with scratch_folder() as scratch:
            (scratch / "releases").write_bytes(msgspec.json.encode([earlier] if target.upgrade else []))
            (scratch / "kubeconfig").write_bytes(kubeconfig)
            reply = self._run(
                [
                    "upgrade" if target.upgrade else "install",
                    *("--dry-run=server", "--output=json", f"--kubeconfig={scratch / 'kubeconfig'}"),
                ],
                self._archive.files,
                target,
                HELM_DRIVER="memory",
                HELM_MEMORY_DRIVER_DATA=str(scratch / "releases"),
                KUBECACHEDIR=str(scratch / "cache"),
            )
        try:
            return msgspec.json.decode(reply.splitlines()[-1] if reply else b"", type=HelmRelease)
        except msgspec.DecodeError as error:
            raise InputError(f"{self._name}: helm did not print a release: {error}") from None

    def _run(self, command: Sequence[str], chart: Mapping[str, bytes], target: Target, **variables: str) -> bytes:
        """Values reach Helm through pipes, since they may have been decrypted."""
        leaps, flags = self._reading.leaps, [flag for flag in self._flags if flag != _WITH_CRDS]
        if self._reading.root:
            flags.append("--skip-schema-validation")  # a schema's $ref can name any file or URL
        given = [("--values", backdated(text.encode(), leaps)) for text in self._values]
        given += [(f"--set-file={key}", data) for key, data in self._files]
        with scratch_folder() as scratch, ExitStack() as stack:
            pipes = [stack.enter_context(piped(data)) for _, data in given]
            flags += [f"{flag}=/dev/fd/{pipe}" for (flag, _), pipe in zip(given, pipes, strict=True)]
            write_archive(file := scratch / "chart.tgz", {path: backdated(data, leaps) for path, data in chart.items()})
            last = f"--namespace={target.namespace or 'default'}", "--", target.release, str(file)
            return run_helm([*command, *flags, *last], self._reading, self._name, pipes, **variables)

    def _objects(self, output: Output) -> list[Definition]:
        return rendered_objects(((self._origin(path), text) for path, text in output), self._reading)

    def _origin(self, path: str) -> str:
        return f"{self._name}/{path.partition('/')[2]}".removeprefix("./")


def _asked_about(texts: Iterable[bytes]) -> tuple[str, ...]:
    """The API versions that these templates, or values that may be used as such, can tell the presence of."""
    uses = (use for text in texts if b"Capabilities" in text for use in _CAPABILITIES.findall(text))
    return tuple(sorted({use.decode(errors="replace") or ANY_API for use in uses}))


def _templating(target: Target) -> list[str]:
    command = ["template", *(f"--api-versions={version}" for version in sorted(target.api_versions))]
    return (
        command
        + ["--is-upgrade"] * target.upgrade
        + [f"--kube-version={target.kube_version}"] * bool(target.kube_version)
    )


def packaged(chart: Path, reading: Reading, name: str) -> bytes:
    """Helm knows best which of a folder's files belong to the chart."""
    refuse_outward_links(reading.allowed(chart), reading)
    if chart.is_file():
        return reading.data(chart)
    with scratch_folder() as scratch:
        run_helm(["package", f"--destination={scratch}", "--", str(chart.resolve())], reading, name)
        return next(scratch.iterdir()).read_bytes()


def run_helm(
    arguments: Sequence[str], reading: Reading, name: str, pipes: Sequence[int] = (), **variables: str
) -> bytes:
    variables["PATH"] = os.environ.get("PATH", "")
    if not reading.root:  # a quarter of a short run is Go collecting garbage; a confined one has to spare memory
        variables["GOGC"] = os.environ.get("GOGC", "400")
    try:
        return run([find_helm(name), *arguments], reading, what=f"{name}: helm", pipes=pipes, variables=variables)
    except InputError as error:
        if version := next((version for sign, version in _TOO_OLD.items() if sign in str(error)), None):
            raise InputError(f"{name} needs Helm {version} or later; the helm on PATH is older") from None
        raise


def find_helm(name: str) -> str:
    return find(name, "helm", package="kubernetes-helm")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that only this user can read."""
    with tempfile.TemporaryDirectory(prefix="moorage-") as folder:
        yield Path(folder)


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:20]
