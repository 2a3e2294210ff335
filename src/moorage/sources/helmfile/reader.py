"""Reading the files and values that one release of a helmfile names."""

import glob
import re
from dataclasses import dataclass, field
from typing import Any

from moorage.manifest.paths import Field, show_field
from moorage.sources.helmfile.secrets import SecretFiles, SecretFinder
from moorage.sources.helmfile.state import Helmfile, Release
from moorage.sources.project.sources import OptionalFile, is_remote
from moorage.sources.urls import public_name

_REFERENCE = re.compile(r"ref\+\w+://")


@dataclass(frozen=True, repr=False)
class ReleaseReader:
    """Adds a note for whatever it has to leave out."""

    helmfile: Helmfile
    release: Release
    finder: SecretFinder
    secret_files: SecretFiles
    notes: list[str] = field(default_factory=list)

    @property
    def namespace(self) -> str:
        return self.helmfile.state.namespace or self.release.namespace

    def public(self, url: str) -> str:
        """The URL without its credentials."""
        if url.startswith("ssh://git@") or (public := public_name(url)) == url:
            return url
        self.notes.append(f"the login or query in the URL {public} is left out")
        return public

    def add_secret(self, suffix: str, extension: str, text: str) -> str:
        """Keeps the text in a file named after the release and the environment, and returns its path."""
        stem = ".".join(filter(None, (self.release.name + suffix, self.helmfile.env)))
        return self.secret_files.add(stem, extension, text)

    @property
    def _may_be_missing(self) -> bool:
        return (self.release.missing_file_handler or self.helmfile.state.missing_file_handler) not in ("", "Error")

    def values_files(self, key: str, given: str) -> list[str | OptionalFile]:
        """Like `files`, but a plain file that helmfile would do without is optional, whether or not it is there now."""
        if not self._may_be_missing or "://" in given or given.endswith(".gotmpl") or glob.escape(given) != given:
            return [*self.files(key, given)]
        if (self.helmfile.folder / (path := self.helmfile.path(given))).exists():
            self.files(key, given)  # for its notes
        return [OptionalFile(path)]

    def files(self, key: str, given: str) -> list[str]:
        """The files that an entry under the key names, as far as a project can use them."""
        helmfile = self.helmfile
        if "://" in given:
            if is_remote(given) and key == "values" and not given.endswith(".gotmpl"):
                return [self.public(given)]
            self.notes.append(f"{key}: {public_name(given)} is left out; save it as a file")
            return []
        path = helmfile.path(given)
        files = sorted(glob.glob(path, root_dir=helmfile.folder))  # noqa: PTH207 - it may be absolute
        if not files:
            if self._may_be_missing:
                self.notes.append(f"{key}: {path} is not there, and is left out")
                return []
            self.notes.append(f"{key}: {path} is not there")
            files = [path]
        for file in files:
            if file.endswith(".gotmpl"):
                advice = "`helmfile build --embed-values` renders it" if key == "values" else "render it by hand"
                self.notes.append(f"{key}: the template {file} is left out; {advice}")
            elif (local := helmfile.folder / file).is_file() and _REFERENCE.search(local.read_text("latin-1")):
                self.notes.append(f"{key}: {file} has ref+ values, which are not looked up; use a SOPS file")
        return [file for file in files if not file.endswith(".gotmpl")]

    def without_references(self, value: Any, at: Field) -> Any:
        if isinstance(value, dict):
            kept = (key for key, item in value.items() if not self.is_reference(item, (*at, key)))
            return {key: self.without_references(value[key], (*at, key)) for key in kept}
        if isinstance(value, list):
            positions = (n for n, item in enumerate(value) if not self.is_reference(item, (*at, n)))
            return [self.without_references(value[n], (*at, n)) for n in positions]
        return value

    def is_reference(self, value: Any, at: Field) -> bool:
        """Whether the value is one that helmfile looks up in a secret store. If so, a note says that it is left out."""
        if found := isinstance(value, str) and bool(_REFERENCE.search(value)):
            self.notes.append(f"{show_field(at)} is a ref+ value, and is left out; put it in a SOPS file")
        return found
