"""Every error that moorage raises on purpose. A message names the object, the cause and the next step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class MoorageError(Exception):
    """The base of moorage's errors."""

    by_release: Mapping[str, str] = {}  # the cause for each release of a project that is known to be at fault


class InputError(MoorageError):
    """Bad usage or input, refused before any write."""


class NoSuchReleaseError(InputError):
    """The namespace holds no release of that name."""


class InvalidReleasesError(InputError):
    """Some releases of a repository give objects that are not valid. The others can be shown without them."""

    def __init__(self, causes: Mapping[str, str]) -> None:
        super().__init__(first_few([f"release {name}: {cause}" for name, cause in causes.items()], 5, "\n"))
        self.by_release = causes


class ClusterError(MoorageError):
    """The cluster could not be reached, or refused a request."""


@contextmanager
def attributed_to(release: str) -> Iterator[None]:
    """Note in an error's `by_release` that it is about this release of a project."""
    try:
        yield
    except MoorageError as error:
        error.by_release = error.by_release or {release: str(error)}
        raise


def causes_of(errors: Iterable[MoorageError]) -> dict[str, str]:
    return {name: cause for error in errors for name, cause in error.by_release.items()}


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message that suggests near names, or nothing."""
    near = get_close_matches(word, sorted(set(known)), n=3)
    return f"; did you mean {' or '.join(near)}?" if near else ""


def first_few(items: Sequence[str], most: int = 3, separator: str = ", ") -> str:
    """Join the first few items and count the rest, as in `a, b, c, 4 more`."""
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    return separator.join(items)
