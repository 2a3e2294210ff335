"""Charts, through the real Helm."""

import base64
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.calls import Generated, SecretId
from moorage.manifest.chart import ANY_API, Chart, hook_name, paths_in
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.generated import relevant_lookups
from moorage.manifest.manifest import Manifest
from moorage.manifest.places import secrets_in, spellings, swapped
from moorage.sources.fetch.chart_archive import CRDS, TEMPLATES, ChartArchive, read_archive, write_archive
from moorage.sources.fetch.snapshot import ChartFolder, HelmChart
from moorage.sources.limits import MAX_RENDERER_MEMORY
from moorage.sources.process import Runner, find, piped, scratch_folder
from moorage.sources.render.facts import Facts, served_by
from moorage.sources.render.given import GivenValues, without_values
from moorage.sources.render.helm.answers import CLOCK_SHIFT, Answers
from moorage.sources.render.helm.keeping import Keeper, Settled
from moorage.sources.render.helm.release import HelmRelease, by_template, template_objects
from moorage.sources.render.helm.rewriting import Rewritten, may_generate, may_read_clock, rewritten
from moorage.sources.yaml.reader import decode, read_documents

_TOO_OLD = {
    'invalid argument "server" for "--dry-run"': "3.13",
    "unknown flag: --skip-schema-validation": "3.16",
}
_WITH_CRDS = "--include-crds"
_CAPABILITIES = re.compile(rb"""[."`]Capabilities\b(?!\.(?:Kube|Helm)Version)(?:\.APIVersions\.Has +"([\w./-]+)")?""")

_QUESTION = re.compile("[A-Z2-7]{40,}")  # as a rewritten chart encodes it
_ACTION = re.compile(rb"\{\{(?:[^{}]|[{}](?![{}]))*+\}\}")
_NOW = re.compile(rb'"(?:[^"\\]|\\.)*+"|`[^`]*`|(?<![\w.$])(now)\b')

Output = list[tuple[str, str]]  # a template's path, which begins with the chart's own name, and its text


class RenderedChart(NamedTuple):
    objects: list[Definition]
    chart: Chart


class _Printed(NamedTuple):
    """What a dry run says beside its objects."""

    release: HelmRelease
    found: list[Json]  # by `lookup`

    @property
    def secrets(self) -> set[tuple[str, str]]:
        """The namespace and the name of each Secret that was found."""
        return {Ref.of(body)[2:] for body in self.found if Ref.of(body).group_kind == kinds.SECRET}


class Renderer:
    """Renders one chart with its values, which it adds to `given` so that no message repeats them."""

    def __init__(self, chart: HelmChart, archive: ChartArchive, runner: Runner, given: GivenValues) -> None:
        self._name, self._flags, self._files = chart.name, chart.flags, chart.set_files
        self._archive, self._runner = archive, runner
        self._values = [decode(file.data, file.name) for file in chart.values]
        meant = []  # the values without their comments
        for file, text in zip(chart.values, self._values, strict=True):
            for document in read_documents(text, file.name, runner.budget):  # Helm would blame a pipe
                if not isinstance(document.value, dict):
                    raise InputError(f"{file.name}:{document.line}: values must be a mapping")
                meant.append(document.value)
        given.add_chart(chart)
        self._inputs = _digest([archive.checksums, meant, self._flags, self._files])
        texts = [data for path, data in archive.files.items() if not CRDS.match(path)]
        texts += (text.encode() for text in (*self._values, *self._flags))
        self._texts = [*texts, *(data for _, data in self._files)]
        self._asks = asked_about(self._texts)

    def render(self, facts: Facts, crds: list[Definition]) -> RenderedChart:
        """Renders the chart. An unchanged chart is given the revision that it was deployed with.

        `crds` is what `own_crds` returned.
        """
        if deployed := next((chart for chart in facts.deployed if chart.inputs == self._inputs), None):
            with suppress(InputError):  # the chart may refuse to be installed over what it has made
                return self._render(replace(facts, revision=deployed.revision, upgrade=deployed.upgrade), crds)
        return self._render(replace(facts, deployed=()), crds)

    @property
    def is_repeatable(self) -> bool:
        """Whether the chart gives the same at any time, as long as it looks nothing up."""
        return not (may_generate(self._texts) or may_read_clock(self._texts))

    def own_crds(self, facts: Facts) -> list[Definition]:
        """Reads crds/, and that of each subchart that the values turn on. The templates may need these served."""
        files = {path: data for path, data in self._archive.files.items() if not TEMPLATES.match(path)}
        has_any = _WITH_CRDS in self._flags and any(map(CRDS.match, files))
        return self._objects(self._crd_files(files, facts)) if has_any else []

    def loaded(self, facts: Facts) -> Json:
        """The release as Helm loads it. Helm is not given the templates, since rendering them could fail."""
        from moorage.sources.render.helm.proxy import with_proxy  # aiohttp is slow to import

        files = self._archive.files
        bare = {path: data for path, data in files.items() if not TEMPLATES.match(path)}
        install = partial(self._release, dict, replace(facts, upgrade=False), bare)
        release: Json = with_proxy(facts, lambda _: None, Answers(()).answer, install)
        own = ((path.partition("/")[2], data) for path, data in sorted(files.items()))
        templates = [{"name": n, "data": base64.b64encode(d).decode()} for n, d in own if n.startswith("templates/")]
        return release | {"chart": release["chart"] | {"templates": templates}}

    def _render(self, facts: Facts, crds: list[Definition]) -> RenderedChart:
        own = [each for each in crds if each.ref.group_kind == kinds.CRD]
        facts = replace(facts, crds=[*(each.body for each in own), *facts.crds])
        metadata = self._archive.metadata
        if facts.get:
            objects, (release, found), generated, checksums = self._on_cluster(facts)
        else:
            objects, release, found, generated, checksums = self._objects(self._template(facts)), None, [], None, set()
        chart = Chart(
            metadata["name"],
            metadata["version"],
            self._inputs,
            crds=tuple(each.ref.name for each in own),
            revision=facts.revision if facts.upgrade else 1,
            upgrade=facts.upgrade,
            notes=release.info.notes.strip() if release else "",
            hooks=tuple(filter(None, map(hook_name, objects))) if facts.get else (),
            asks=self._asks,
            found=_digest(relevant_lookups(found, [*crds, *objects], facts.release, facts.namespace)),
            checksums=tuple(sorted(checksums)),
            generated=generated,
            given=paths_in(release.config) if release else (),
            app_version=str(metadata.get("appVersion") or ""),
        )
        return RenderedChart(crds + objects, chart)

    def _on_cluster(self, facts: Facts) -> Settled[_Printed]:
        """Renders with `lookup`, and with the generated values that the facts ask for."""
        if not (facts.earlier or facts.replayed) or not self._rewritten:
            return Settled(*self._as_written(facts), Generated() if facts.earlier or facts.replayed else None, set())
        if facts.earlier and not facts.replayed:
            return self._regenerated(facts) if facts.earlier.regenerated else self._kept(facts)
        generated = self._generated_by(facts.replayed)
        fresh = [call for call in generated.calls if facts.clock_shifts and not call.kept]
        answers = Answers((call for call in generated.calls if call not in fresh), fresh)
        objects, printed = self._answered(replace(facts, clock_shifts=0), answers)
        return Settled(swapped(objects, generated.swaps, facts.namespace), printed, generated, set())

    def _kept(self, facts: Facts) -> Settled[_Printed]:
        assert facts.earlier and self._rewritten
        stored = self._generated_by(facts.earlier.stored.charts)

        def install(answers: Answers, absent: Collection[SecretId]) -> list[Definition]:
            return self._answered(replace(facts, upgrade=False, secrets=dict.fromkeys(absent)), answers)[0]

        keeper = Keeper(partial(self._answered, facts), install, self._rewritten, stored, facts.earlier)
        settled = keeper.settle(is_unchanged=bool(facts.deployed))
        own = {place[:2] for place in secrets_in(settled.objects, facts.namespace)}
        if not settled.generated or own.isdisjoint(settled.printed.secrets):
            return settled
        return settled._replace(generated=msgspec.structs.replace(settled.generated, looks_up=True))

    def _regenerated(self, facts: Facts) -> Settled[_Printed]:
        """Renders as if the Secrets were absent, so that `lookup` keeps no value, and then again with the new ones."""
        assert facts.earlier
        absent = replace(facts, secrets=dict.fromkeys(facts.earlier.regenerated))
        try:
            first = self._kept(absent)
        except InputError:  # some charts refuse to upgrade without their Secret
            first = self._kept(replace(absent, upgrade=False))
        data: dict[tuple[str, str], Json] = {}
        for place, value in secrets_in(first.objects, facts.namespace).items():
            if place[:2] in absent.secrets:
                data.setdefault(place[:2], {})[place.key] = spellings(value)[1]
        if not first.generated or (data and first.printed.secrets.isdisjoint(absent.secrets)):
            return first
        chart = Chart(self._archive.metadata["name"], "", self._inputs, generated=first.generated)
        earlier = replace(
            facts.earlier, stored=Manifest(first.objects, charts=[chart]), is_deployed=True, regenerate=()
        )
        second = self._kept(replace(facts, earlier=earlier, secrets={key: {"data": data[key]} for key in data}))
        if not data.keys() <= {place[:2] for place in secrets_in(second.objects, facts.namespace)}:
            return first  # the chart renders the Secret only while it is absent
        assert second.generated
        return second._replace(generated=msgspec.structs.replace(second.generated, renewed=first.generated.renewed))

    def _generated_by(self, charts: Sequence[Chart]) -> Generated:
        """Returns what this chart generated, if it can be told from the other charts."""
        alike = [chart for chart in charts if chart.inputs == self._inputs]
        alike = alike or [chart for chart in charts if chart.name == self._archive.metadata["name"]]
        return (alike[0].generated if len(alike) == 1 else None) or Generated()

    @cached_property
    def _rewritten(self) -> Rewritten | None:
        return rewritten(self._archive.files) if may_generate(self._texts) else None

    def _as_written(self, facts: Facts) -> tuple[list[Definition], _Printed]:
        return self._dry_run(facts, self._archive.files, Answers(()))

    def _answered(self, facts: Facts, answers: Answers) -> tuple[list[Definition], _Printed]:
        assert self._rewritten
        try:
            return self._dry_run(facts, self._rewritten.files, answers)
        except InputError as error:
            self._as_written(facts)  # its error quotes the templates as their author wrote them
            message = without_values(_QUESTION.sub("", str(error)), [call.value for call in answers.calls.values()])
            raise InputError(f"{message}\nThe chart renders only with new generated values; see --regenerate") from None

    def _dry_run(self, facts: Facts, chart: Mapping[str, bytes], answers: Answers) -> tuple[list[Definition], _Printed]:
        from moorage.sources.render.helm.proxy import with_proxy  # aiohttp is slow to import

        found: list[Json] = []
        release = with_proxy(facts, found.append, answers.answer, partial(self._release, HelmRelease, facts, chart))
        return self._objects(release.templates), _Printed(release, found)

    def _template(self, facts: Facts) -> Output:
        printed = self._run(templating(facts), self._archive.files, facts)
        return sorted(by_template(decode(printed, self._name))[1:], key=lambda each: each[0].split("/"))

    def _crd_files(self, chart: Mapping[str, bytes], facts: Facts) -> Output:
        """Has Helm write the CRDs as files, since a CRD's text may have `# Source:` lines of its own."""
        with scratch_folder() as folder:
            output = []
            self._run([*templating(facts), _WITH_CRDS, f"--output-dir={folder}"], chart, facts)
            for file in sorted(path for path in folder.rglob("*") if path.is_file()):
                path = file.relative_to(folder).as_posix()
                self._runner.budget.count_bytes(file.stat().st_size, self._origin(path))
                output.append((path, decode(file.read_bytes(), self._origin(path))))
        return output

    def _release(self, shape: type, facts: Facts, chart: Mapping[str, bytes], kubeconfig: bytes) -> Any:
        """Dry-runs an install or upgrade. With its releases in memory, Helm checks no object against the cluster."""
        earlier = {
            "name": facts.release,
            "namespace": facts.namespace,
            "version": facts.revision - 1,
            "info": {"status": "deployed"},
            "chart": {"metadata": {}},
        }
        with scratch_folder() as scratch:
            (scratch / "releases").write_bytes(msgspec.json.encode([earlier] if facts.upgrade else []))
            (scratch / "kubeconfig").write_bytes(kubeconfig)
            reply = self._run(
                [
                    "upgrade" if facts.upgrade else "install",
                    *("--dry-run=server", "--output=json", f"--kubeconfig={scratch / 'kubeconfig'}"),
                ],
                chart,
                facts,
                HELM_DRIVER="memory",
                HELM_MEMORY_DRIVER_DATA=str(scratch / "releases"),
                KUBECACHEDIR=str(scratch / "cache"),
            )
        try:
            return msgspec.json.decode(reply.splitlines()[-1] if reply else b"", type=shape)
        except msgspec.DecodeError as error:
            raise InputError(f"{self._name}: helm did not print a release: {error}") from None

    def _run(self, command: Sequence[str], chart: Mapping[str, bytes], facts: Facts, **variables: str) -> bytes:
        """Runs Helm on the chart. Values reach Helm through pipes, since they may have been decrypted."""
        flags = [flag for flag in self._flags if flag != _WITH_CRDS]
        if self._runner.tree.is_confined:
            flags.append("--skip-schema-validation")  # a schema's $ref can name any file or URL
        given = [("--values", text.encode()) for text in self._values]
        given += [(f"--set-file={key}", data) for key, data in self._files]
        with scratch_folder() as scratch, ExitStack() as stack:
            pipes = [stack.enter_context(piped(data)) for _, data in given]
            flags += [f"{flag}=/dev/fd/{pipe}" for (flag, _), pipe in zip(given, pipes, strict=True)]
            write_archive(file := scratch / "chart.tgz", backdated(chart, facts.clock_shifts))
            last = f"--namespace={facts.namespace or 'default'}", "--", facts.release, str(file)
            return run_helm([*command, *flags, *last], self._runner, self._name, pipes, **variables)

    def _objects(self, output: Output) -> list[Definition]:
        return template_objects(((self._origin(path), text) for path, text in output), self._runner.budget)

    def _origin(self, path: str) -> str:
        return f"{self._name}/{path.partition('/')[2]}".removeprefix("./")


def asked_about(texts: Iterable[bytes]) -> tuple[str, ...]:
    """The API versions that these templates, or values that may be used as such, can tell the presence of."""
    uses = (use for text in texts if b"Capabilities" in text for use in _CAPABILITIES.findall(text))
    return tuple(sorted({use.decode(errors="replace") or ANY_API for use in uses}))


def templating(facts: Facts) -> list[str]:
    command = ["template", *(f"--api-versions={each}" for each in sorted(facts.api_versions | served_by(facts.crds)))]
    if facts.upgrade:
        command.append("--is-upgrade")
    if facts.kube_version:
        command.append(f"--kube-version={facts.kube_version}")
    return command


def backdated(chart: Mapping[str, bytes], shifts: int) -> Mapping[str, bytes]:
    """Sets back `now` in the templates by years. Two renderings agree on today's date, which hides that it varies."""
    then = b"(dateModify `-%ds` now)" % (shifts * CLOCK_SHIFT)

    def changed(action: re.Match[bytes]) -> bytes:
        return _NOW.sub(lambda word: then if word[1] else word[0], action[0])

    dated = (path for path, data in chart.items() if shifts and TEMPLATES.match(path) and b"now" in data)
    return {**chart, **{path: _ACTION.sub(changed, chart[path]) for path in dated}}


def unpacked(content: ChartFolder | bytes, runner: Runner, name: str) -> ChartArchive:
    """Returns the chart's files as Helm packs them, with every subchart unpacked."""
    return read_archive(_packed(content, runner, name), name)


def _packed(content: ChartFolder | bytes, runner: Runner, name: str) -> bytes:
    if isinstance(content, bytes):
        return content
    archives = (_packed(each, runner, name) for each in content.dependencies)
    dependencies = [(Path("charts", f"dependency-{index}.tgz"), data) for index, data in enumerate(archives)]
    with scratch_folder() as copy, scratch_folder() as output:
        for path, data in (*content.files, *dependencies):
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / path).write_bytes(data)
        try:
            run_helm(["package", f"--destination={output}", "--", str(copy)], runner, name)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), name)) from None
        return next(output.iterdir()).read_bytes()


def run_helm(arguments: Sequence[str], runner: Runner, name: str, pipes: Sequence[int] = (), **variables: str) -> bytes:
    variables["PATH"] = os.environ.get("PATH", "")
    # Helm spends a third of a short run loading the English texts of kubectl's help, which it never shows. Their
    # translations are few and short, and Helm's own messages and templates ignore the language.
    variables["LANG"] = "fr_FR.UTF-8"
    # Go collects garbage for a quarter of a short run, unless given more memory. A pod has less of that to give.
    variables["GOGC"] = os.environ.get("GOGC", "200" if runner.is_in_operator else "400")
    if runner.is_in_operator:  # Helm renders in one thread, and Go would keep others busy on all the node's cores
        variables["GOMAXPROCS"] = "1"
    if runner.tree.is_confined:  # garbage must not take a chart past the limit
        variables["GOMEMLIMIT"] = str(MAX_RENDERER_MEMORY * 3 // 4)
    helm = find(name, "helm", package="kubernetes-helm")
    try:
        return runner.run([helm, *arguments], what=f"{name}: helm", pipes=pipes, variables=variables)
    except InputError as error:
        if version := next((version for sign, version in _TOO_OLD.items() if sign in str(error)), None):
            raise InputError(f"{name} needs Helm {version} or later; the helm on PATH is older") from None
        raise


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:20]
