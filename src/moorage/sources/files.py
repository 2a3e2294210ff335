"""Reading files and folders. Whatever cannot be read in full is an error, since an absence would prune objects."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from moorage.errors import InputError
from moorage.sources import limits
from moorage.sources.limits import Budget
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import decode

_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:\w+\r?\nsize \d+\s*"
)
_SUBMODULE_PATH = re.compile(r'^\s*path\s*=\s*"?(.+?)"?\s*$', re.MULTILINE)


@dataclass(frozen=True)
class Tree:
    """The files that a source may read, and what messages call them. By default, that is any file by its path."""

    top: Path | None = None  # the folder that no path or link may leave
    is_confined: bool = False
    repository: str = ""  # the public name of the repository that is checked out at `top`
    gaps: tuple[tuple[str, str], ...] = ()  # the folder of each submodule that could not be fetched, and why

    @classmethod
    def of(cls, root: Path | None) -> "Tree":
        """Returns the tree that is confined to `root`, if there is one."""
        return cls() if root is None else cls(Path(root).resolve(), is_confined=True)

    def path(self, given: str | Path) -> Path:
        return (self.top or Path()) / given

    def name(self, path: Path) -> str:
        """Leaves out the scratch folder of a confined source or a checkout, which would tell its author nothing."""
        if not (self.top and path.parts[: len(self.top.parts)] == self.top.parts):
            return _printable(path)
        inner = _printable("/".join(path.parts[len(self.top.parts) :]) or ".")
        return f"{self.repository}//{inner}".removesuffix("//.") if self.repository else inner

    def renamed_in(self, message: str) -> str:
        """Returns another program's message with its paths as `name` gives them."""
        if not self.top:
            return message
        message = message.replace(f"{self.top}{os.sep}", self.repository and f"{self.repository}//")
        return self.explained(message.replace(str(self.top), self.repository or "."))

    def explained(self, message: str) -> str:
        """Adds the cause to a message that names a submodule which could not be fetched."""
        causes = (cause for folder, cause in self.gaps if re.search(rf"\b{re.escape(Path(folder).name)}\b", message))
        return "\n".join([message, *(cause for cause in causes if cause not in message)])

    def allows(self, path: Path) -> bool:
        if "\0" in str(path):
            return False
        return not self.top or self.is_direct(path) or Path(os.path.realpath(path)).is_relative_to(self.top)

    def is_direct(self, path: Path) -> bool:
        """Whether the path goes down from the top, through no link. This is far quicker to tell than where it leads."""
        text, top = str(path), str(self.top).removesuffix("/")
        while len(text) > len(top):
            if text.endswith("/..") or os.path.islink(text):  # noqa: PTH114 (a Path for each step costs as much again)
                return False
            text = text.rpartition("/")[0]
        return text == top and "\0" not in str(path)

    def allowed(self, path: Path) -> Path:
        """Returns the path, unless it leads out of the tree."""
        if "\0" in str(path):
            raise InputError(f"{public_name(self.name(path))!r} is not a path")
        if not self.allows(path):
            raise InputError(f"{public_name(self.name(path))} leads outside the source")
        return path

    def read(self, path: Path, budget: Budget | None = None) -> bytes:
        with self._reading(path), self.allowed(path).open("rb") as file:
            if os.fstat(file.fileno()).st_size > limits.MAX_BYTES:
                raise limits.too_large(f"{self.name(path)}: the input", limits.MAX_BYTES)
            return read_stream(file, self.name(path), budget)

    def text(self, path: Path, budget: Budget | None = None) -> str:
        return decode(self.read(path, budget), self.name(path))

    def names_in(self, folder: Path) -> list[str]:
        with self._reading(folder):
            names = sorted(entry.name for entry in self.allowed(folder).iterdir())
        if set(names) <= {".git"} and self._is_submodule(folder):
            advice = "is a git submodule that is not checked out; run `git submodule update --init --recursive`"
            causes = (cause for gap, cause in self.gaps if self.path(gap) == folder)
            raise InputError(next(causes, f"{self.name(folder)} {advice}"))
        return names

    def check_absent(self, path: Path) -> None:
        """Refuses to take a path for absent if it lies in a submodule whose files are missing."""
        if (nearest := next(filter(os.path.lexists, (path, *path.parents)))).is_dir() and self.allows(nearest):
            self.names_in(nearest)

    def is_folder(self, path: Path) -> bool:
        """Unlike Path.is_dir, this refuses a link that leads nowhere, which may once have led to a folder."""
        with self._reading(path):
            return stat.S_ISDIR(self.allowed(path).stat().st_mode)

    def submodules(self) -> list[Path]:
        """The folders that `.gitmodules` at the top names."""
        modules = self.path(".gitmodules")
        return list(map(self.path, _SUBMODULE_PATH.findall(self.text(modules)))) if modules.is_file() else []

    def _is_submodule(self, folder: Path) -> bool:
        real = folder.resolve()
        for parent in real.parents:
            if self.allows(modules := parent / ".gitmodules") and modules.is_file():
                return any(parent / path == real for path in _SUBMODULE_PATH.findall(self.text(modules)))
        return False

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(self.explained(f"cannot read {public_name(self.name(path))}: {error.strerror}")) from None


def _printable(path: str | Path) -> str:
    """A file's name need not be UTF-8, and a revision stores it as JSON."""
    return os.fsencode(path).decode(errors="replace")


def read_stream(stream: BinaryIO, name: str, budget: Budget | None = None) -> bytes:
    data = stream.read(limits.MAX_BYTES + 1)
    (budget or Budget()).count_bytes(len(data), name)
    refuse_lfs_pointer(data, name)
    return data


def refuse_lfs_pointer(data: bytes, name: str) -> None:
    if _LFS_POINTER.fullmatch(data):
        raise InputError(f"{name} is a Git LFS pointer, not the file itself; run `git lfs pull`, or commit the file")
