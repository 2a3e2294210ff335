"""All the releases of a helmfile as one project, with a list of what that lacks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

import msgspec

from moorage.manifest.definition import Json, dig, mapping_at, mappings_at
from moorage.sources.helmfile.release import Translation
from moorage.sources.helmfile.state import Helmfile, Options, Release, Repository, State, read_helmfiles
from moorage.sources.project.schema import APPLYING
from moorage.sources.project.write import comment, section

_RESOLVED = """filepath helmBinary kustomizeBinary helmfiles bases templates commonLabels values chartPath inherit
    valuesTemplate setTemplate installedTemplate waitTemplate verifyTemplate"""
# moorage does without these: it has no repository cache, waits for Jobs, and plans on a cluster that lacks the CRDs.
_NEEDLESS = """skipDeps skipRefresh waitForJobs waitRetries disableValidation disableValidationOnInstall
    disableOpenAPIValidation forceConflicts"""
_PASSED_OVER = frozenset((_RESOLVED + " " + _NEEDLESS).split())
_LOGIN = "log in with `helm repo add` or `helm registry login`"
_ADVICE = {
    "hooks": "run the command around moorage, or make it a Job",
    "force": "see allowReplace",
    "postRenderer": "use patches and images",
    "transformers": "use patches and images",
    "dependencies": "add them to the release's sources",
    "username": _LOGIN,
    "password": _LOGIN,
}
_DEFAULTS = {"createNamespace": False, "wait": True, "onFailure": "continue", "adopt": False, "skipCrds": False}


@dataclass(frozen=True)
class ImportedHelmfile:
    text: str = field(repr=False)
    """The project file."""
    notes: tuple[str, ...]
    """A sentence for each thing that was not carried over, or needs a look. None holds a value."""


def import_helmfile(source: str | Path = "-", *, folder: str | Path = ".") -> ImportedHelmfile:
    """Translate what `helmfile build` printed, from that file or, for `-`, from standard input.

    Nothing is written, fetched or run. Paths in the text are relative to `folder`, where it is to be saved as
    `moorage.yaml`. The notes are at its top too, as comments.
    """
    helmfiles = read_helmfiles(source, Path(folder))
    notes = [note for helmfile in helmfiles for note in _notes(helmfile)]
    releases = []
    for helmfile in helmfiles:
        for release, written in zip(helmfile.state.releases, mappings_at(helmfile.written, "releases"), strict=True):
            releases.append(each := Translation(helmfile, release))
            each.notes += _left_out(written, Release)
    _rename_duplicates(releases)
    for each in releases:
        if needs := list(dict.fromkeys(_needs(each, releases))):
            each.settings["needs"] = needs
    sections = _sections(releases)
    if environments := ", ".join(mapping_at(sections, "environments")):
        notes.append(f"each kubeContext became an environment; give -e with one of {environments}")
    notes = list(dict.fromkeys([*notes, *_grouped(releases)]))
    head = "".join(comment(f"To do: {note}") for note in notes)
    parts = [head, *(section(key, value) for key, value in sections.items())]
    return ImportedHelmfile("\n".join(filter(None, parts)), tuple(notes))


def _notes(helmfile: Helmfile) -> Iterator[str]:
    state, written = helmfile.state, helmfile.written
    yield from _left_out(written, State)
    yield from (f"helmDefaults: {note}" for note in _left_out(mapping_at(written, "helmDefaults"), Options))
    for each in mappings_at(written, "repositories"):
        yield from (f"repository {each['name']}: {note}" for note in _left_out(each, Repository))
    if state.environments.keys() - {"default"}:
        names = ", ".join(state.environments)
        yield f"environments ({names}): only the one that was built is here; import the others, and add what differs"
    for name, environment in state.environments.items():
        if context := dig(environment, "kubeContext"):
            yield f"environment {name}: kubeContext is left out; give that environment `contexts: [{context}]`"


def _grouped(releases: list[Translation]) -> Iterator[str]:
    """Their notes, each said once."""
    names: dict[str, dict[str, None]] = {}
    for each in releases:
        for note in each.notes:
            names.setdefault(note, {})[each.name] = None
    return (f"release{'s' * (len(having) > 1)} {', '.join(having)}: {note}" for note, having in names.items())


def _left_out(written: Json, known: type[msgspec.Struct]) -> Iterator[str]:
    for key, value in written.items():
        if value and key not in known.__struct_encode_fields__ and key not in _PASSED_OVER:
            yield f"{key} is left out" + (f"; {_ADVICE[key]}" if key in _ADVICE else "")


def _rename_duplicates(releases: list[Translation]) -> None:
    """A helmfile may use a name in several namespaces. A chart's objects are named after it, so the user decides."""
    names, taken = {each.name for each in releases}, set()
    for each in sorted(releases, key=lambda each: "enabled" in each.settings):
        if (each.context, each.name) in taken:
            old, stem = each.name, f"{each.name}-{each.namespace or 'default'}"[:58].rstrip("-")
            each.name = next(name for name in chain([stem], (f"{stem}-{n}" for n in count(2))) if name not in names)
            each.settings["enabled"] = False
            each.notes.append(f"renamed and disabled, since another is named {old}; check its objects' names first")
            names.add(each.name)
        taken.add((each.context, each.name))


def _needs(release: Translation, releases: list[Translation]) -> Iterator[str]:
    for need in release.release.needs:  # [[CONTEXT/]NAMESPACE/]NAME, where a context may have slashes
        context, namespace, name = ["", "", *need.rsplit("/", 2)][-3:]
        named = [each for each in releases if each.release.name == name and each is not release]
        found = [each for each in named if each.context == release.context and context in ("", each.context)]
        found = [each for each in found if each.namespace == (namespace or release.namespace)] or found
        if found:
            yield found[0].name
        else:
            release.notes.append(f"needs {need} is left out: it is {'on another cluster' if named else 'not here'}")


def _sections(releases: list[Translation]) -> dict[str, Json | list[Json]]:
    defaults = _take_defaults([each.settings for each in releases])
    contexts = list(dict.fromkeys(each.context for each in releases))
    environments: Json = {each or "default": {"contexts": [each]} if each else {} for each in contexts}
    uses = Counter(each.name for each in releases)
    listed: dict[str, Json] = {}
    for each in releases:
        listed[each.name] = {"name": each.name, **each.settings}
        if contexts[1:]:  # each environment enables its own, and has all the settings of a name that they share
            environment = environments[each.context or "default"]
            environment["defaults"] = {"enabled": False}
            own = environment.setdefault("releases", {})[each.name] = {"enabled": each.settings.get("enabled", True)}
            if uses[each.name] > 1:
                listed[each.name] = {"name": each.name, "enabled": False}
                own |= each.settings
    sections = {"defaults": defaults, "releases": list(listed.values()), "environments": any(contexts) and environments}
    return {key: value for key, value in sections.items() if isinstance(value, dict | list) and value}


def _take_defaults(releases: list[Json]) -> Json:
    """Takes each option's commonest value out of the releases, and what only repeats moorage's own default."""
    defaults = {}
    for key in (*APPLYING, "skipCrds"):
        values = [each.pop(key, _DEFAULTS.get(key)) for each in releases]
        common = None if None in values else Counter(values).most_common(1)[0][0]
        if common != _DEFAULTS.get(key):
            defaults[key] = common
        for each, value in zip(releases, values, strict=True):
            if value != common:
                each[key] = value
    return defaults
