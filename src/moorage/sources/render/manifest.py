"""From a snapshot and facts to a release's objects. A renderer is imported only when a source needs it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from operator import is_not
from pathlib import Path

import msgspec

from moorage.errors import InputError
from moorage.kube.cluster import Cluster
from moorage.manifest.chart import Chart
from moorage.manifest.definition import Definition, Origin, Ref, blaming
from moorage.manifest.derived import Derived, secret_parts
from moorage.manifest.manifest import Manifest
from moorage.manifest.patches import Patch, patched
from moorage.manifest.shape import as_json
from moorage.sources.ciphertext import refuse_ciphertext
from moorage.sources.fetch.chart_archive import ChartArchive
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.locate import Form, locate
from moorage.sources.fetch.remote import digest_of
from moorage.sources.fetch.snapshot import File, HelmChart, Kustomization, Part, Snapshot, TankaEnvironment
from moorage.sources.fetch.substitute import Substitution
from moorage.sources.files import Tree
from moorage.sources.limits import Budget
from moorage.sources.process import Runner
from moorage.sources.project.sources import Built, RemoteFolder, Sources, Step
from moorage.sources.render.cache import Rendering, cached_chart, cached_file
from moorage.sources.render.facts import Facts, served_by
from moorage.sources.render.given import GivenValues, hiding
from moorage.sources.yaml.reader import decode, read_documents


@dataclass(frozen=True, repr=False)
class Rendered:
    """A release's objects as they were written: in input order, not normalised, and with any duplicates."""

    definitions: list[Definition]
    charts: list[Chart]
    warnings: tuple[str, ...]
    empty_sources: list[str]
    decrypted: frozenset[str]
    derived: frozenset[Derived] = frozenset()

    @property
    def hidden(self) -> frozenset[str]:
        return self.decrypted | secret_parts(self.derived)

    def manifest(self) -> Manifest:
        with hiding(self.hidden):
            return Manifest(
                self.definitions,
                warnings=self.warnings,
                empty_sources=self.empty_sources,
                charts=self.charts,
                decrypted=self.decrypted,
                derived=self.derived,
            )


def render_as_written(snapshot: Snapshot, facts: Facts) -> Rendered:
    """Renders once. A result or an error that anyone will see has to come through traced.py instead."""
    sources, decrypted = snapshot.sources, snapshot.decrypted
    given = GivenValues(sources, decrypted)
    tree = snapshot.once(("tree", sources.root), lambda: Tree.of(sources.root))
    runner = Runner(tree, sources.time_limit, Budget(snapshot.size), given.hidden_in, sources.is_in_operator)
    with hiding(decrypted):
        objects: dict[Part, list[Definition]] = {}
        charts: list[Chart] = []
        for part in dict.fromkeys(snapshot.parts):
            objects[part], used = _render_part(part, snapshot, facts, runner, given)
            charts += used
            if isinstance(part, Kustomization) and sources.substitute is not None:
                substitution = Substitution(sources.substitute, sources.written.unavailable, runner.budget)
                objects[part] = list(map(substitution.in_object, objects[part]))
        written = list(chain(*objects.values()))
        written += _crds_brought_if_absent(written, snapshot, facts, runner, given)
        if sources.translated and sources.translated.steps:
            written = _after_steps(written, sources.translated.steps, snapshot, runner)
        definitions = written
        if sources.patches or sources.images:
            patches = patches_of(snapshot, runner.budget)
            definitions = patched(written, patches, sources.images, namespace=facts.namespace)
            edits = {"patches": _digest([[p.target, p.patch] for p in patches]), "images": _digest(sources.images)}
            charts = [msgspec.structs.replace(chart, **edits) for chart in charts]
        for definition in definitions:
            refuse_ciphertext(definition)
    empty = [name for name, parts in snapshot.paths if not any(objects[part] for part in parts)]
    return Rendered(definitions, charts, snapshot.warnings, empty, decrypted)


def _after_steps(
    written: list[Definition], steps: tuple[Step, ...], snapshot: Snapshot, runner: Runner
) -> list[Definition]:
    """Runs a repository's steps. One may run kustomize, so the last result is reused for the same objects."""
    last = snapshot.once(("steps", id(steps)), lambda: {"steps": steps})  # holding the steps keeps their id in use
    before, after = last.get("result", (None, []))
    if before is None or len(before) != len(written) or any(map(is_not, before, written)):
        after = reduce(lambda objects, step: step(objects, runner), steps, list(written))
        last["result"] = written, after
    return list(after)


def aim(sources: Sources, cluster: Cluster | None, fetcher: Fetcher) -> tuple[Cluster | None, str | None]:
    """Returns the cluster to use and the default namespace, where a Tanka environment names them.

    A confined source, or one in git, has no say in the choice of cluster, so this fetches nothing.
    """
    local = (given for given in sources.paths if sources.root is None and not isinstance(given, RemoteFolder))
    located = chain.from_iterable(locate(given, sources, fetcher) for given in local)
    if not (entries := [Path(source.where) for source in located if source.form is Form.TANKA]):
        return cluster, None
    from moorage.sources.render.tanka.environment import open_environment
    from moorage.sources.render.tanka.guard import guard

    runner = Runner(time_limit=sources.time_limit, hide=GivenValues(sources).hidden_in)
    return guard([open_environment(entry, sources, runner) for entry in entries], cluster)


def _render_part(
    part: Part, snapshot: Snapshot, facts: Facts, runner: Runner, given: GivenValues
) -> tuple[list[Definition], list[Chart]]:
    """Renders one part. Only a chart depends on the facts, so other work is shared by all renderings of a run."""
    once = snapshot.once
    match part:
        case File():
            return once(part, lambda: cached_file(part, snapshot, runner.budget)), []
        case Built():
            return list(part.definitions), []
        case Kustomization() if part.charts:
            from moorage.sources.render.kustomize_charts import build_with_charts

            return build_with_charts(part, snapshot, facts, runner, given)
        case Kustomization():
            from moorage.sources.render.kustomize import build

            return once(part, lambda: build(part.folder, replace(runner, tree=part.tree))), []
        case HelmChart():
            rendering = _render_chart(part, snapshot, facts.told(part.told), runner, given)
            return rendering.objects, rendering.charts
        case TankaEnvironment():
            from moorage.sources.render.tanka.environment import open_environment, render_environment

            inside = replace(runner, tree=part.tree)
            environment = open_environment(part.entry, snapshot.sources, inside)
            program = msgspec.structs.replace(environment.objects, stand_ins=snapshot.stand_ins)
            return render_environment(replace(environment, objects=program), inside, facts.clock_shifts)


def archive_of(part: HelmChart, snapshot: Snapshot, runner: Runner) -> ChartArchive:
    from moorage.sources.render.helm.renderer import unpacked

    archive: ChartArchive = snapshot.once(("archive", part.content), lambda: unpacked(part.content, runner, part.name))
    return archive.with_files(dict(part.laid_over))


def _render_chart(part: HelmChart, snapshot: Snapshot, facts: Facts, runner: Runner, given: GivenValues) -> Rendering:
    """Renders a chart. A repository's charts were rendered to find its releases, and that result may be reused."""
    from moorage.sources.render.helm.renderer import Renderer
    from moorage.sources.render.helm.stand_ins import with_stand_ins

    given.add_chart(part)  # a later step's message may quote the objects, also if they are not rendered here
    earlier: list[tuple[frozenset[str], int, Rendering]] = []
    if snapshot.sources.translated and not (facts.get or facts.deployed or facts.absent_crds):
        steady = replace(facts, crds=(), own_crds=(), clock_shifts=0)
        earlier = snapshot.once(("renderings", part, steady, snapshot.stand_ins), list)
    served = served_by(facts.crds)
    for shown, shifts, rendering in earlier:
        if (rendering.is_repeatable or shifts == facts.clock_shifts) and not rendering.notices(shown ^ served):
            return rendering

    def render() -> Rendering:
        archive = with_stand_ins(archive_of(part, snapshot, runner), part.given, snapshot.stand_ins)
        renderer = Renderer(part, archive, runner, given)
        crds = snapshot.once(("crds", part), lambda: renderer.own_crds(facts))
        objects, chart = renderer.render(facts, crds)
        return Rendering(objects, [chart], is_repeatable=not facts.get and renderer.is_repeatable)

    rendering = cached_chart(part, snapshot, facts, runner.budget, render)
    earlier.append((served, facts.clock_shifts, rendering))
    return rendering


def _crds_brought_if_absent(
    written: list[Definition], snapshot: Snapshot, facts: Facts, runner: Runner, given: GivenValues
) -> list[Definition]:
    """Finds the release's own CRDs that a chart leaves out only because they are installed.

    Such a chart would otherwise drop its CRD at every other run. All its other objects see the cluster as it is.
    """
    present = {each.ref for each in written}
    lost = {ref: crd for crd in facts.own_crds if (ref := Ref.of(crd)) not in present}
    without = replace(facts, absent_crds=list(lost.values()))
    brought = []
    for part in snapshot.parts:
        if lost and isinstance(part, HelmChart):
            with suppress(InputError):  # a chart that insists on a kind does not bring it
                objects, _ = _render_part(part, snapshot, without, runner, given)
                brought += [each for each in objects if each.ref in lost]
    return brought


def patches_of(snapshot: Snapshot, budget: Budget) -> list[Patch]:
    return [each for patch, file in snapshot.patches for each in _patches_in(patch, file, budget)]


def _patches_in(patch: Patch, file: File | None, budget: Budget) -> list[Patch]:
    if not file:
        return [patch]
    with blaming(patch.origin or "a patch"):
        if not (found := read_documents(decode(file.data, file.name), file.name, budget)):
            raise InputError(f"{file.name} holds no patch")
    return [replace(patch, patch=each.value, origin=str(Origin(file.name, each.line))) for each in found]


def _digest(setting: object) -> str:
    return digest_of(msgspec.json.encode(as_json(setting), order="sorted")) if setting else ""
