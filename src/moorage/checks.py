"""Lint, its fixes, and both as a KRM function. None of it needs a cluster."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

from moorage.engine.commands.offline import OfflineProject
from moorage.engine.commands.related import on_each_context
from moorage.errors import InputError
from moorage.graph.build import build
from moorage.graph.bundle import expand
from moorage.manifest.definition import NOWHERE, Definition, DefinitionError, Json, Origin, Ref, annotations_of, dig
from moorage.manifest.findings import NO_SCHEMA, Finding
from moorage.manifest.lint import ApiCheck, Defined, by_version, refuse_errors, review
from moorage.manifest.manifest import Manifest
from moorage.manifest.normalise import removals
from moorage.manifest.paths import Field, without
from moorage.manifest.scope import placed
from moorage.manifest.shape import checked, unwrapped
from moorage.manifest.versions import Assumed
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.file_reader import STDIN
from moorage.sources.fetch.policy import Policy
from moorage.sources.fetch.resolve import resolve_manifests
from moorage.sources.fetch.snapshot import File, Snapshot
from moorage.sources.fix import fix_file, without_fields
from moorage.sources.project.model import Project, ProjectRelease
from moorage.sources.project.sources import Sources
from moorage.sources.render.capabilities import crds_in
from moorage.sources.render.facts import Facts
from moorage.sources.render.given import without_values
from moorage.sources.render.manifest import render_as_written
from moorage.sources.yaml.reader import decode, read_documents
from moorage.sources.yaml.spans import parts
from moorage.sources.yaml.writer import to_yaml


@dataclass(frozen=True)
class _Scope:
    """What one run of lint was asked to check."""

    namespace: str | None
    schemas: bool
    assumed: Assumed

    def api_check(self, known: Iterable[Definition]) -> ApiCheck:
        if not self.schemas:
            return by_version(self.assumed.minor)
        from moorage.schemas.check import Schemas  # an extra, and slow to import

        return Schemas(self.assumed.minor, known).faults


def lint(
    source: Sources | Project | str | Path,
    *,
    name: str | None = "release",
    namespace: str | None = None,
    each_file: bool = False,
    schemas: bool = False,
    kube_version: str | None = None,
    api_versions: Iterable[str] = (),
) -> tuple[Finding, ...]:
    """What is wrong with the definitions as written, in input order. What cannot be read at all is an InputError.

    With `each_file`, files are checked one by one rather than as a release, and all but plain manifests are skipped.
    With `schemas`, fields are checked too. APIs are judged by `kube_version`, which charts see, with `api_versions`.
    A project is checked on each of its contexts.
    """
    scope = _Scope(namespace, schemas, Assumed.of(kube_version, api_versions))
    whole = _as_project(source, name)
    project, fetcher = whole.without_keys().readable(), Fetcher(Policy(needs_keys=False))

    def render(part: Project, context: str) -> OfflineProject:
        return OfflineProject(part, context, {"namespace": namespace}, scope.assumed, fetcher)

    if each_file:
        found = (each for place in project.contexts_to_visit() for each in _lint_files(project, place, scope, fetcher))
    else:
        found = (each for rendered in on_each_context(project, render) for each in _lint_releases(*rendered, scope))
    return _folded(dict.fromkeys(chain(map(_unreadable, whole.unreadable), found)))


def fix(
    source: Sources | Project | str | Path,
    *,
    name: str | None = "release",
    namespace: str | None = None,
    each_file: bool = False,
    schemas: bool = False,
    kube_version: str | None = None,
    api_versions: Iterable[str] = (),
) -> tuple[Finding, ...]:
    """Strips `status` and server-set metadata from the files in place. Returns what it fixed, then what remains."""
    groups = [each.sources for each in _as_project(source, name).listed()]
    if any("-" in sources.paths for sources in groups):
        raise InputError("standard input cannot be fixed in place; name a file, or use render")
    check = partial(lint, source, name=name, namespace=namespace, each_file=each_file, schemas=schemas)
    check = partial(check, kube_version=kube_version, api_versions=Assumed.of(None, api_versions).api_versions)
    before = check()
    if not (fixable := [finding for finding in before if finding.fixable]):
        return before
    for file in dict.fromkeys(finding.file for finding in fixable):
        fix_file(Path(groups[0].root or "", file))
    after = check()
    left = {(each.file, each.ref, each.field) for each in after}
    fixed = (replace(each, fixed=True) for each in fixable if (each.file, each.ref, each.field) not in left)
    return (*fixed, *map(_left_to_the_user, after))


def run_function(resource_list: str | bytes) -> tuple[str, tuple[Finding, ...]]:
    """Runs as a KRM function: the cleaned ResourceList with its `results`, and the same results as findings."""
    text = resource_list if isinstance(resource_list, str) else decode(resource_list, STDIN)
    given = _resource_list(text)
    written, findings = [], []
    removed: list[Field] = []
    for index, item in enumerate(given.get("items") or ()):
        try:
            definition = checked(item, Origin(_recorded(item, "path")))
            removed += [("items", index, *field) for field in removals(definition)]
            written.append(definition)
        except InputError as error:
            findings.append(Finding(rule="invalid-object", severity="error", message=f"item {index}: {error}"))
    findings += (replace(each, fixed=each.fixable) for each in _review_release(written, by_version(None), ""))
    items = {(each.ref, each.origin.file): each.body for each in written}
    results = (_result_of(each, items.get((each.ref, each.file)) if each.ref else None) for each in findings)
    return _reply(text, given, removed, results), tuple(findings)


def _as_project(source: Sources | Project | str | Path, name: str | None) -> Project:
    if isinstance(source, Project):
        return source
    return Project.of(name or "release", source if isinstance(source, Sources) else Sources([source]))


def _unreadable(release: ProjectRelease) -> Finding:
    file, _, line = release.origin.rpartition(":")
    place = Origin(file, int(line)) if line.isdecimal() else Origin(release.origin)
    message = release.error.removeprefix(f"{release.origin}: ")
    finding = Finding(rule="unreadable", severity="error", message=message, file=place.file, line=place.line)
    return replace(finding, rule="not-decrypted", severity="warning") if release.keyless else finding


def _lint_releases(project: Project, context: str, read: OfflineProject, scope: _Scope) -> Iterator[Finding]:
    """Checks each release, and then whatever an apply would refuse between them."""
    written = {name: (home, rendered.definitions) for name, (home, _, rendered) in read.releases.items()}
    defined = Defined.by(list(written.values()))
    objects = {
        name: [placed(unwrapped(each), home, defined.is_namespaced) for each in definitions]
        for name, (home, definitions) in written.items()
    }
    crds = crds_in(chain(*objects.values()))
    shared_check = cache(lambda: scope.api_check(crds))
    has_errors = False
    for name in read.chosen:
        home, snapshot, rendered = read.releases[name]
        with read.about(name):
            own = crds_in(objects[name])  # these count, if another release defines the same kinds
            check_api = scope.api_check([*crds, *own]) if own else shared_check()
            findings = _in_files(_review_release(rendered.definitions, check_api, home, defined), snapshot)
        hidden = rendered.hidden
        findings = [_hidden(each, hidden) for each in findings]
        has_errors |= any(each.severity == "error" and not each.fixable for each in findings)
        yield from (*findings, *_not_decrypted(snapshot))
    if any(each.controller for each in project.on(context)):
        from moorage.engine.commands.undeclared import undeclared_order  # a plain project need not load the translators

        hidden = frozenset().union(*(each.rendered.hidden for each in read.releases.values()))
        yield from (_hidden(each, hidden) for each in undeclared_order(project.on(context), objects, read.chosen))
    try:
        if not (has_errors or project.standalone):
            read.graph(read.manifests())
    except InputError as error:
        yield _invalid_release(error, chain(*objects.values()))


def _lint_files(project: Project, context: str, scope: _Scope, fetcher: Fetcher) -> Iterator[Finding]:
    """Checks each plain manifest by itself, with only the CRDs of the others."""
    releases = project.chosen(context)
    snapshots = [resolve_manifests(each.sources, fetcher) for each in releases]
    files = [
        [render_as_written(replace(each, paths=(path,)), Facts()).definitions for path in each.paths]
        for each in snapshots
    ]
    crds = crds_in(definition for release in files for file in release for definition in file)
    for release, snapshot, own in zip(releases, snapshots, files, strict=True):
        home = release.namespace or scope.namespace or ""
        yield from _not_decrypted(snapshot)
        for file in own:
            findings = review(file, scope.api_check([*crds, *file]), namespace=home, is_whole=False)
            yield from (_hidden(each, snapshot.decrypted) for each in _in_files(findings, snapshot))


def _not_decrypted(snapshot: Snapshot) -> Iterator[Finding]:
    for name, encrypted in snapshot.encrypted.items():
        what = "its objects" if encrypted.hides_objects else "its encrypted values"
        message = f"{what} are not checked, since {encrypted.cause}"
        yield Finding(rule="not-decrypted", severity="warning", message=message, file=name)


def _in_files(findings: Sequence[Finding], snapshot: Snapshot) -> list[Finding]:
    """Gives each finding its field's line, and leaves it fixable only if the user can edit its file."""
    named = {each.file for each in findings}
    own = (part for part in snapshot.parts if isinstance(part, File) and part.is_own and part.name in named)
    texts = {file.name: decode(file.data, file.name) for file in own}
    # An apply drops these, and the user could not mend what a renderer or a URL gave.
    findings = [replace(f, severity="warning") if f.fixable and f.file not in texts else f for f in findings]
    findings = [replace(f, fixable=f.fixable and f.file in texts and f.file != STDIN) for f in findings]
    return list(_at_their_lines(findings, texts))


def _hidden(finding: Finding, decrypted: Collection[str]) -> Finding:
    """A chart may have made a key of a decrypted value. A fixable finding has none, and is found again by its field."""
    hide = partial(without_values, values=decrypted)
    keys = (hide(step) if isinstance(step, str) and not finding.fixable else step for step in finding.field)
    return replace(finding, message=hide(finding.message), field=tuple(keys))


def _folded(findings: Collection[Finding]) -> tuple[Finding, ...]:
    """Replaces the findings about missing schemas by one last finding, at the place of the first."""
    if not (unchecked := [each for each in findings if each.rule == NO_SCHEMA]):
        return tuple(findings)
    apis = sorted({(each.api_version, each.ref.kind) for each in unchecked if each.ref})
    named = (f"{api} ({', '.join(kind for _, kind in same)})" for api, same in groupby(apis, itemgetter(0)))
    message = f"not checked, for lack of a schema or a CRD in the sources: {', '.join(named)}"
    summary = replace(unchecked[0], message=message, ref=None, api_version="", field=())
    return (*(each for each in findings if each.rule != NO_SCHEMA), summary)


def _review_release(
    written: Sequence[Definition], check_api: ApiCheck, namespace: str, defined: Defined | None = None
) -> list[Finding]:
    """Checks each object and, if all are valid, whatever else an apply would refuse, such as a cycle."""
    defined = defined or Defined.by([(namespace, written)])
    findings = review(written, check_api, namespace=namespace, defined=defined)
    if all(each.fixable or each.severity == "warning" for each in findings):
        try:
            bundle = expand(Manifest(written), namespace=namespace or "default", is_namespaced=defined.is_namespaced)
            refuse_errors(bundle.objects)
            build(bundle, "install")
        except InputError as error:
            findings.append(_invalid_release(error, written))
    return findings


def _invalid_release(error: InputError, written: Iterable[Definition]) -> Finding:
    """The error as a finding, at the place where the first object or flow that it is about is defined."""
    subjects = error.subjects if isinstance(error, DefinitionError) else ()
    origins = [each.origin for each in subjects if isinstance(each, Definition)]
    named = {(each.kind, each.name.partition("/")[0]) for each in subjects if isinstance(each, Ref)}
    origins += (each.origin for each in map(unwrapped, written) if (each.ref.kind, each.ref.name) in named)
    file, line = origins[0] if origins else NOWHERE
    return Finding(rule="invalid-release", severity="error", message=str(error), file=file, line=line)


def _at_their_lines(findings: Sequence[Finding], texts: Mapping[str, str]) -> Iterator[Finding]:
    files = {file: list(parts(texts[file])) for file in {each.file for each in findings if each.field} & texts.keys()}
    for finding in findings:
        if finding.field and finding.line and (split := files.get(finding.file)):
            part = split[bisect_right(split, finding.line, key=lambda each: each.line) - 1]
            finding = replace(finding, line=part.line_of(finding.line, finding.field))
        yield finding


def _left_to_the_user(finding: Finding) -> Finding:
    if not finding.fixable:
        return finding
    advice = "remove it by hand, since cutting it out would change other values, as through an alias"
    return replace(finding, fixable=False, message=f"{finding.message}; {advice}")


def _resource_list(text: str) -> Json:
    values = [document.value for document in read_documents(text, STDIN)]
    if len(values) != 1 or dig(values[0], "kind") != "ResourceList":
        raise InputError("expected one ResourceList, as kustomize and kpt send; for plain objects, use lint")
    if not all(isinstance(values[0].get(key), list | None) for key in ("items", "results")):
        raise InputError("a ResourceList's items and results must be lists")
    resource_list: Json = values[0]
    return resource_list


def _recorded(item: Json, what: str) -> str:
    notes = annotations_of(item)
    return str(notes.get(f"internal.config.kubernetes.io/{what}") or notes.get(f"config.kubernetes.io/{what}") or "")


def _result_of(finding: Finding, item: Json | None) -> Json:
    result: Json = {
        "message": f"removed {finding.path}" if finding.fixed else finding.message,
        "severity": "info" if finding.fixed else finding.severity,
        "tags": {"rule": finding.rule},
    }
    if ref := finding.ref:
        result["resourceRef"] = {"apiVersion": finding.api_version, "kind": ref.kind, "name": ref.name}
        result["resourceRef"] |= {"namespace": ref.namespace} if ref.namespace else {}
    if finding.field:
        result["field"] = {"path": finding.path}
    if finding.file:
        index = _recorded(item or {}, "index")
        result["file"] = {"path": finding.file, "index": int(index[:9]) if index.isdecimal() else 0}
    return result


def _reply(text: str, resource_list: Json, removed: Sequence[Field], results: Iterable[Json]) -> str:
    """Returns the list without those fields and with the results. Comments survive wherever the text allows."""
    expected = without(resource_list, removed)
    edited = without_fields(text, lambda _: removed)
    if results := list(results):
        expected = expected | {"results": [*(resource_list.get("results") or ()), *results]}
        edited += ("" if edited.endswith("\n") else "\n") + to_yaml([{"results": expected["results"]}])
    with suppress(InputError):
        if "results" not in resource_list and _resource_list(edited) == expected:
            return edited
    return to_yaml([expected])
