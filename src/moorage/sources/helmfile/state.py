"""What `helmfile build` prints: one document for each helmfile, with its templates resolved."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Json
from moorage.sources.files import Tree, read_stream
from moorage.sources.yaml.reader import decode, read_documents

_SOURCE = re.compile(r"^#\s+Source: (.+?)\r?$", re.MULTILINE)
_UNRESOLVED = ("bases", "helmfiles", "templates", "environments")
_ADVICE = "give what `helmfile build` prints"


class Assignment(msgspec.Struct):
    name: str
    value: str | bool | int | float = ""
    values: list[str | bool | int | float] = []
    file: str = ""


class Options(msgspec.Struct, kw_only=True, rename="camel"):
    """What both `helmDefaults` and a release may have."""

    kube_context: str = ""
    create_namespace: bool | None = None
    wait: bool | None = None
    atomic: bool | None = None
    timeout: int | None = None
    history_max: int | None = None
    take_ownership: bool | None = None
    devel: bool | None = None
    plain_http: bool | None = None
    skip_crds: bool | None = msgspec.field(default=None, name="skipCRDs")


class Release(Options, kw_only=True, rename="camel"):
    name: str
    chart: str
    namespace: str = ""
    version: str = ""
    installed: bool = True
    condition: str = ""
    needs: list[str] = []
    labels: Json = {}
    values: list[str | Json] = []
    secrets: list[str | Json] = []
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
    namespace: str = ""
    kube_context: str = ""
    missing_file_handler: str = ""
    environments: dict[str, Json | None] = {}
    renderedvalues: Json = {}


@dataclass(frozen=True, repr=False)
class Helmfile:
    state: State
    written: Json  # with the keys that State lacks
    folder: Path  # where the project file is to be
    base: Path  # where this helmfile's paths start, as seen from there

    def path(self, given: str) -> str:
        """A path of the helmfile as one of the project file."""
        return Path(os.path.normpath(self.base / given)).as_posix()


def read_helmfiles(source: str | Path, folder: Path) -> list[Helmfile]:
    name = "<stdin>" if source == "-" else str(source)
    text = decode(read_stream(sys.stdin.buffer, name), name) if source == "-" else Tree().text(Path(source))
    try:
        documents = read_documents(text, name)
    except InputError as error:
        raise InputError(f"{error}; {_ADVICE}") from None
    homes = {text.count("\n", 0, found.start()): Path(found[1]).parent for found in _SOURCE.finditer(text)}
    # The outermost helmfile is printed last. If it was built on another machine, it is taken to lie in the folder.
    outermost = next(reversed(homes.values()), folder)
    start = folder.resolve() if outermost.is_dir() else outermost
    helmfiles = []
    for value, line, _ in documents:
        is_built = isinstance(value, dict) and "filepath" in value
        if not isinstance(value, dict) or (not is_built and ("{{" in text or value.keys() & _UNRESOLVED)):
            raise InputError(f"{name}:{line}: this is not a resolved helmfile; {_ADVICE}")
        try:
            state = msgspec.convert({key: item for key, item in value.items() if item is not None}, State)
        except msgspec.ValidationError as error:
            raise InputError(f"{name}:{line}: {error}; {_ADVICE}") from None
        home = next((home for above, home in reversed(homes.items()) if above < line), start)
        helmfiles.append(Helmfile(state, value, folder, Path(os.path.relpath(home, start))))
    if not any(each.state.releases for each in helmfiles):
        raise InputError(f"{name} has no releases; {_ADVICE}")
    return helmfiles
