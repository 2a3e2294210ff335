"""All the releases of a helmfile as one project, with a list of what that lacks."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Json, dig, mapping_at, mappings_at
from moorage.sources.files import Tree
from moorage.sources.helmfile.files import named_files
from moorage.sources.helmfile.layout import environments_of, name_releases, sections
from moorage.sources.helmfile.order import add_needs
from moorage.sources.helmfile.reader import ReleaseReader
from moorage.sources.helmfile.release import Translation
from moorage.sources.helmfile.secrets import SecretFiles, SecretFinder
from moorage.sources.helmfile.state import Helmfile, Options, Release, Repository, State, read_helmfiles
from moorage.sources.project.write import comment, section
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import read_documents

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
    source: str | Path | Mapping[str, str | Path] = "-", *, folder: str | Path = ".", name: str = "moorage.yaml"
) -> ImportedHelmfile:
    """Translate what `helmfile build` printed, from that file or, for `-`, from standard input.

    A mapping gives the build of each environment, and they become one project. Nothing is fetched or run, and nothing
    is written until the result's `save`. Paths in the text are relative to `folder`, where it is to be saved under
    `name`. The notes are at its top too, as comments.
    """
    sources = source if isinstance(source, Mapping) else {"": source}
    if not sources or [*sources.values()].count("-") > 1:
        raise InputError("give a build for each environment, and at most one of them on standard input")
    helmfiles = [each for env, given in sources.items() for each in read_helmfiles(given, Path(folder), env)]
    files = {helmfile: named_files(helmfile) for helmfile in helmfiles}
    notes = [note for helmfile in helmfiles for note in _notes(helmfile, files[helmfile], sources)]
    finder, secret_files = SecretFinder(files), SecretFiles(f"{Path(name).stem}.secrets")
    builds: dict[str, list[Translation]] = {env: [] for env in sources}
    for helmfile in helmfiles:
        for release, written in zip(helmfile.state.releases, mappings_at(helmfile.written, "releases"), strict=True):
            builds[helmfile.env].append(each := Translation(ReleaseReader(helmfile, release, finder, secret_files)))
            each.notes += _left_out(written, Release)
    environments = environments_of(builds)
    name_releases(environments)
    for releases in builds.values():
        add_needs(releases)
    if secret_files.texts:
        notes.append(
            f"what may be secret is in {secret_files.folder}/, which git ignores; to deploy from another machine, "
            "encrypt those files with SOPS, and commit them"
        )
    if environments.keys() != sources.keys():
        notes.append(f"each kubeContext became an environment; give -e with one of {', '.join(environments)}")
    if unplaced := [env for env, releases in environments.items() if env and not releases[0].context]:
        notes.append(f"environments without `contexts` deploy to your current context: {', '.join(unplaced)}")
    notes = list(dict.fromkeys([*notes, *_grouped([each for releases in builds.values() for each in releases])]))
    head = "".join(comment(f"To do: {note}") for note in notes)
    read = cache(partial(_values_in, Path(folder), secret_files.texts))
    parts = [head, *(section(key, value) for key, value in sections(environments, read).items())]
    secrets = {Path(folder, path): text for path, text in secret_files.texts.items()}
    return ImportedHelmfile("\n".join(filter(None, parts)), tuple(notes), Path(folder, name), secrets)


def _values_in(folder: Path, unsaved: Mapping[str, str], path: str) -> Any:
    """Returns what a values file holds, or None if that cannot be told."""
    if "://" not in path and path not in unsaved and not (folder / path).exists():
        return {}
    with suppress(InputError):
        documents = read_documents(unsaved.get(path) or Tree().text(folder / path), path)
        return documents[0].value if len(documents) == 1 else None
    return None


def _notes(helmfile: Helmfile, files: dict[Path, str], built: Collection[str]) -> Iterator[str]:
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
    if helmfile.env:
        if others := [name for name in state.environments if name not in (*built, "default")]:
            yield f"these environments were not imported: {', '.join(others)}"
        return
    if state.environments.keys() - {"default"}:
        names = ", ".join(state.environments)
        yield f"environments ({names}): only the one that was built is here; for all, import ENV=BUILD ENV=BUILD…"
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
