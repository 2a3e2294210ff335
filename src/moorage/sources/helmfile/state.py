"""What `helmfile build` prints: one document for each helmfile, with its templates resolved."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import Json, dig, mappings_at
from moorage.sources.files import Tree, read_stream
from moorage.sources.yaml.reader import decode, read_documents

_SOURCE = re.compile(r"^#\s+Source: (.+?)\r?$", re.MULTILINE)
_UNRESOLVED = ("bases", "helmfiles", "templates", "environments")
_ADVICE = "give what `helmfile build` prints"


class Assignment(msgspec.Struct):
    name: str
    value: str | bool | int | float = ""
    values: list[Any] = []
    file: str = ""


class Options(msgspec.Struct, kw_only=True, rename="camel"):
    """What both `helmDefaults` and a release may have."""

    kube_context: str = ""
    create_namespace: bool | None = None
    wait: bool | None = None
    atomic: bool | None = None
    rollback_on_failure: bool | None = None
    timeout: int | None = None
    history_max: int | None = None
    take_ownership: bool | None = None
    devel: bool | None = None
    plain_http: bool | None = None
    skip_crds: bool | None = msgspec.field(default=None, name="skipCRDs")


class Release(Options, kw_only=True, rename="camel"):
    name: str
    chart: str = ""
    directory: str = ""  # another name for `chart`
    namespace: str = ""
    version: str = ""
    installed: bool = True
    condition: str | bool = ""
    needs: list[str] = []
    labels: Json = {}
    values: list[str | Json] = []
    secrets: list[str | Json] = []
    values_path_prefix: str = ""
    set: list[Assignment] = []
    set_string: list[Assignment] = []
    missing_file_handler: str = ""
    strategic_merge_patches: list[str | Json] = []
    json_patches: list[str | Json] = []


class Repository(msgspec.Struct, rename="camel"):
    name: str
    url: str = ""
    oci: bool = False
    plain_http: bool = False
    ca_file: str = ""


class State(msgspec.Struct, rename="camel"):
    releases: list[Release] = []
    repositories: list[Repository] = []
    helm_defaults: Options = msgspec.field(default_factory=Options)
    chart: str = ""  # this and the next two are helmfile's flags, which override every release
    namespace: str = ""
    kube_context: str = ""
    missing_file_handler: str = ""
    environments: dict[str, Json | None] = {}
    renderedvalues: Json = {}


@dataclass(frozen=True, repr=False, eq=False)
class Helmfile:
    state: State
    written: Json  # with the keys that State lacks
    folder: Path  # where the project file is to be
    base: Path  # where this helmfile's paths start, as seen from there
    name: str  # of its file
    env: str  # the environment that it was built for, if the user has said

    @property
    def home(self) -> Path:
        return self.folder / self.base

    @property
    def environment_context(self) -> str:
        """The built environment's kubeContext. A build does not name its environment, so the user may have to."""
        if not self.env and self.state.environments.keys() != {"default"}:
            return ""
        return str(dig(self.state.environments, self.env or "default", "kubeContext") or "")

    def path(self, given: str) -> str:
        """A path of the helmfile as one of the project file."""
        return Path(os.path.normpath(self.base / given)).as_posix()


class _Document(NamedTuple):
    state: State
    written: Json
    file: Path  # on the machine that built it
    nested: list["_Document"]


def read_helmfiles(source: str | Path, folder: Path, env: str) -> list[Helmfile]:
    """The helmfiles in the order in which they are deployed."""
    name = "<stdin>" if source == "-" else str(source)
    text = decode(read_stream(sys.stdin.buffer, name), name) if source == "-" else Tree().text(Path(source))
    outermost = _nest(list(_documents(text, name, folder)))
    documents = list(_in_order(outermost))
    if not any(each.state.releases for each in documents):
        raise InputError(f"{name} has no releases; {_ADVICE}")
    known = {each for document in documents for each in document.state.environments} - {"default"}
    if known and env not in (*known, "", "default"):  # it would get no kubeContext
        hint = did_you_mean(env, known) or f"; it has {', '.join(sorted(known))}"
        raise InputError(f"the helmfile that {name} was built from has no environment {env!r}{hint}")
    root = outermost[-1].file.parent
    if root.name == "helmfile.d":
        root = root.parent
    # What was built on another machine is taken to lie in the folder.
    start = os.path.relpath(root.resolve(), folder.resolve()) if outermost[-1].file.parent.is_dir() else "."
    return [
        Helmfile(state, written, folder, Path(start, os.path.relpath(file.parent, root)), file.name, env)
        for state, written, file, _ in documents
    ]


def _documents(text: str, name: str, folder: Path) -> Iterator[_Document]:
    try:
        documents = read_documents(text, name)
    except InputError as error:
        raise InputError(f"{error}; {_ADVICE}") from None
    comments = {text.count("\n", 0, found.start()): Path(found[1]) for found in _SOURCE.finditer(text)}
    for value, line, *_ in documents:
        is_built = isinstance(value, dict) and "filepath" in value
        if not isinstance(value, dict) or (not is_built and ("{{" in text or value.keys() & _UNRESOLVED)):
            raise InputError(f"{name}:{line}: this is not a resolved helmfile; {_ADVICE}")
        try:
            state = msgspec.convert({key: item for key, item in value.items() if item is not None}, State)
        except msgspec.ValidationError as error:
            raise InputError(f"{name}:{line}: {error}; {_ADVICE}") from None
        for release in state.releases:
            release.chart = state.chart or release.chart or release.directory
            if not release.chart:
                raise InputError(f"{name}:{line}: release {release.name} has no chart; {_ADVICE}")
        # For a file that helmfile found in a folder, `filepath` is absolute, and the comment's path is wrong.
        file = Path(str(value.get("filepath", "helmfile.yaml")))
        if not file.is_absolute():
            file = next((each for above, each in reversed(comments.items()) if above < line), folder.absolute() / file)
        yield _Document(state, value, file, [])


def _nest(documents: list[_Document]) -> list[_Document]:
    """Puts each helmfile into the one that names it, which is printed after it. Returns the outermost ones."""
    free: list[_Document] = []
    for document in documents:
        for entry in reversed(mappings_at(document.written, "helmfiles")):
            given = str(entry.get("path"))
            path = Path(os.path.normpath(document.file.parent / given))
            # A file may be named several times, with other values. The latest of each belongs to this entry.
            found = list({each.file: each for each in free if path in (each.file, each.file.parent)}.values())
            if "://" in given:
                found = free[-1:]
            document.nested[:0] = _by_name(found)
            free = [each for each in free if not any(each is taken for taken in found)]
        free.append(document)
    return _by_name(free) if len({each.file.parent for each in free}) == 1 else free


def _by_name(documents: list[_Document]) -> list[_Document]:
    """helmfile builds the files of a folder at once, and prints each as it finishes."""
    return sorted(documents, key=lambda each: each.file.name)


def _in_order(documents: list[_Document]) -> Iterator[_Document]:
    for document in documents:
        yield from _in_order(document.nested)
        yield document
