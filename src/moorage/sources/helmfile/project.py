"""All the releases of a helmfile as one project, with a list of what that lacks."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Json, dig, mapping_at, mappings_at
from moorage.sources.helmfile.files import named_files
from moorage.sources.helmfile.order import add_needs
from moorage.sources.helmfile.reader import ReleaseReader
from moorage.sources.helmfile.release import Translation
from moorage.sources.helmfile.secrets import SecretFiles, SecretFinder
from moorage.sources.helmfile.state import Helmfile, Options, Release, Repository, State, read_helmfiles
from moorage.sources.project.schema import APPLYING
from moorage.sources.project.write import comment, section
from moorage.sources.urls import public_name

_RESOLVED = """filepath helmBinary kustomizeBinary helmfiles bases templates commonLabels values chartPath inherit
    defaultInherit valuesTemplate setTemplate installedTemplate waitTemplate verifyTemplate conditionTemplate
    lockFilePath missingFileHandlerConfig"""
# moorage does without these: it has no repository cache, waits for Jobs, and plans on a cluster that lacks the CRDs.
_NEEDLESS = """skipDeps skipRefresh waitForJobs waitRetries disableValidation disableValidationOnInstall
    disableOpenAPIValidation forceConflicts disableAutoDetectedKubeVersionForDiff description llm"""
_PASSED_OVER = frozenset((_RESOLVED + " " + _NEEDLESS).split())
_CHANGING = re.compile(r"\{\{[^}]*(?<![.$\w])(now|uuidv4|rand[A-Z]\w+|exec|env|requiredEnv|fetchSecretValue)\b")
_LOGIN = "log in with `helm repo add` or `helm registry login`"
_ADVICE = {
    "hooks": "run the command around moorage, or make it a Job",
    "force": "see allowReplace",
    "postRenderer": "use patches and images",
    "transformers": "use patches and images",
    "dependencies": "add them to the release's sources",
    "env": "give those values in a SOPS file",
    "forceNamespace": "use patches",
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
    path: Path
    """Where the project file belongs."""
    secrets: Mapping[Path, str] = field(repr=False)
    """The path and text of each file that the project refers to for what may be secret. All are in one folder."""

    def save(self) -> None:
        """Writes the project file, and the secrets where only their owner can read them and git ignores them.

        If the project file or the secrets' folder exists, nothing is written.
        """
        folders = {path.parent for path in self.secrets}
        for path in self.path, *folders:
            if os.path.lexists(path):
                raise InputError(f"{path} exists already; move it away, or give the project file another name")
        for folder in folders:
            folder.mkdir(mode=0o700)
            (folder / ".gitignore").write_text("*\n")
        for path, text in self.secrets.items():
            path.touch(mode=0o600, exist_ok=False)
            path.write_bytes(text.encode())
        with self.path.open("x", encoding="utf-8") as file:
            file.write(self.text)


def import_helmfile(
    source: str | Path = "-", *, folder: str | Path = ".", name: str = "moorage.yaml"
) -> ImportedHelmfile:
    """Translate what `helmfile build` printed, from that file or, for `-`, from standard input.

    Nothing is fetched or run, and nothing is written until the result's `save`. Paths in the text are relative to
    `folder`, where it is to be saved under `name`. The notes are at its top too, as comments.
    """
    helmfiles = read_helmfiles(source, Path(folder))
    files = {helmfile: named_files(helmfile) for helmfile in helmfiles}
    notes = [note for helmfile in helmfiles for note in _notes(helmfile, files[helmfile])]
    finder, secret_files = SecretFinder(files), SecretFiles(f"{Path(name).stem}.secrets")
    releases = []
    for helmfile in helmfiles:
        for release, written in zip(helmfile.state.releases, mappings_at(helmfile.written, "releases"), strict=True):
            releases.append(each := Translation(ReleaseReader(helmfile, release, finder, secret_files)))
            each.notes += _left_out(written, Release)
    _rename_duplicates(releases)
    add_needs(releases)
    if secret_files.texts:
        notes.append(
            f"what may be secret is in {secret_files.folder}/, which git ignores; to deploy from another machine, "
            "encrypt those files with SOPS, and commit them"
        )
    sections = _sections(releases)
    if environments := ", ".join(mapping_at(sections, "environments")):
        notes.append(f"each kubeContext became an environment; give -e with one of {environments}")
    notes = list(dict.fromkeys([*notes, *_grouped(releases)]))
    head = "".join(comment(f"To do: {note}") for note in notes)
    parts = [head, *(section(key, value) for key, value in sections.items())]
    secrets = {Path(folder, path): text for path, text in secret_files.texts.items()}
    return ImportedHelmfile("\n".join(filter(None, parts)), tuple(notes), Path(folder, name), secrets)


def _notes(helmfile: Helmfile, files: dict[Path, str]) -> Iterator[str]:
    state, written = helmfile.state, helmfile.written
    yield from _left_out(written, State)
    yield from (f"helmDefaults: {note}" for note in _left_out(mapping_at(written, "helmDefaults"), Options))
    for each in mappings_at(written, "repositories"):
        yield from (f"repository {each['name']}: {note}" for note in _left_out(each, Repository))
    for each in mappings_at(written, "helmfiles"):
        if "://" in (url := str(each.get("path"))):
            yield f"the helmfile {public_name(url)} is remote, so its releases' paths lead into helmfile's cache"
    for path, text in sorted(files.items()):
        if path.suffix == ".gotmpl" and (found := _CHANGING.search(text)):
            yield f"{path.name} calls {found[1]}, which helmfile did anew on each run; the import keeps one result"
    if state.environments.keys() - {"default"}:
        names = ", ".join(state.environments)
        yield f"environments ({names}): only the one that was built is here; import the others, and add what differs"
    for name, environment in state.environments.items():
        if (context := dig(environment, "kubeContext")) and not helmfile.environment_context:
            yield f"environment {name}: kubeContext is left out; give that environment `contexts: [{context}]`"


def _grouped(releases: list[Translation]) -> Iterator[str]:
    """The releases' notes, each said once with the names of those that have it."""
    names: dict[str, dict[str, None]] = {}
    for each in releases:
        for note in each.notes:
            names.setdefault(note, {})[each.name] = None
    for note, having in names.items():
        yield f"{'releases' if len(having) > 1 else 'release'} {', '.join(having)}: {note}"


def _left_out(written: Json, known: type[msgspec.Struct]) -> Iterator[str]:
    for key, value in written.items():
        if value and key not in known.__struct_encode_fields__ and key not in _PASSED_OVER:
            yield f"{key} is left out" + (f"; {_ADVICE[key]}" if key in _ADVICE else "")


def _rename_duplicates(releases: list[Translation]) -> None:
    """A helmfile may use a name in several namespaces. A chart's objects are named after it, so the user decides."""
    names, taken = {each.name for each in releases}, set()
    for each in sorted(releases, key=lambda each: not each.is_enabled):
        if (each.context, each.name) in taken:
            old, stem = each.name, f"{each.name}-{each.namespace or 'default'}"[:58].rstrip("-")
            each.name = next(name for name in chain([stem], (f"{stem}-{n}" for n in count(2))) if name not in names)
            each.settings["enabled"] = False
            each.notes.append(f"renamed and disabled, since another is named {old}; check its objects' names first")
            names.add(each.name)
        taken.add((each.context, each.name))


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
            own = environment.setdefault("releases", {})[each.name] = {"enabled": each.is_enabled}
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
