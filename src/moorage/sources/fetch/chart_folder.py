"""The files of a chart's folder."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from moorage.errors import InputError
from moorage.sources.files import Tree
from moorage.sources.limits import Budget

_BLOCK = 512  # what the smallest entry takes in an archive, so that links to folders cannot unfold without end


def read_folder(chart: Path, tree: Tree, left_out: Sequence[Path] = ()) -> tuple[tuple[Path, bytes], ...]:
    """Reads every file that Helm would take, by its path in the folder.

    Helm applies .helmignore again when it packs these, so a rule that is not understood here only costs time.
    """
    ignore_file, budget = chart / ".helmignore", Budget()
    written = tree.read(ignore_file) if ignore_file.name in tree.names_in(chart) else b""
    lines = map(str.strip, written.decode("utf-8-sig", errors="replace").split("\n"))
    rules = ["templates/.?*", *(line for line in lines if line and line[0] not in "#!" and not {"[", "\\"} & set(line))]

    def below(folder: Path, above: tuple[Path, ...]) -> Iterator[tuple[Path, bytes]]:
        if (real := folder.resolve()) in above:
            raise InputError(f"{tree.name(folder)} is a link to a folder that holds it")
        for path in (folder / name for name in tree.names_in(folder)):
            budget.count_bytes(_BLOCK, tree.name(chart))
            inner = path.relative_to(chart)
            if path in left_out or (path != ignore_file and any(_matches(rule, inner, path) for rule in rules)):
                continue
            if tree.is_folder(path):
                yield from below(path, (*above, real))
            elif path.is_file():
                yield inner, tree.read(path, budget)
            else:
                raise InputError(f"{tree.name(path)} is not a regular file; name it in .helmignore")

    return tuple(below(chart, ()))


def _matches(rule: str, inner: Path, path: Path) -> bool:
    """A rule with a slash is matched against the whole path, and any other against the name. `*` matches no slash."""
    pattern = rule.removesuffix("/")
    steps, wanted = inner.parts if "/" in pattern else (inner.name,), pattern.removeprefix("/").split("/")
    is_match = len(steps) == len(wanted) and all(map(fnmatchcase, steps, wanted))
    return is_match and (pattern == rule or path.is_dir())
