"""Which of a project's releases a command acts on, by their names and labels."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Protocol

from moorage.errors import InputError, did_you_mean, first_few
from moorage.manifest.definition import Json
from moorage.manifest.selectors import matches, parse_selector

_WILDCARD = re.compile(r"[*?[]")


class Labelled(Protocol):
    """What a selection reads of a release."""

    @property
    def name(self) -> str: ...
    @property
    def release_name(self) -> str: ...
    @property
    def labels(self) -> Mapping[str, str]: ...
    @property
    def enabled(self) -> bool: ...


@dataclass(frozen=True)
class Selection:
    """The releases that match one of the `names` and one of the `labels`. An empty selection is the whole project."""

    names: Sequence[str] = ()  # names, or globs such as web-*
    labels: Sequence[str] = ()  # label selectors, such as tier=front,!canary
    with_needs: bool = False  # adds the releases that those need, directly or through others
    strict: bool = True  # a name or a selector that matches nothing is an error

    def __post_init__(self) -> None:
        for key, what in ("names", "NAME"), ("labels", "a label selector"):
            given = getattr(self, key)
            words = tuple(dict.fromkeys([given] if isinstance(given, str) else given))
            if not all(word.strip() for word in words):  # as from a shell variable that is not set
                raise InputError(f"{what} is empty; leave it out to act on the whole project")
            object.__setattr__(self, key, words)
        _ = self._selectors  # refuses bad syntax

    @classmethod
    def of(cls, given: "str | Selection | None") -> "Selection":
        return given if isinstance(given, Selection) else cls(() if given is None else given)

    def __bool__(self) -> bool:
        return bool(self.names or self.labels)

    @cached_property
    def exact_names(self) -> tuple[str, ...]:
        """The names that are spelt out. Only these reach a release that is disabled or has left the file."""
        return () if self.labels else tuple(name for name in self.names if not _WILDCARD.search(name))

    @property
    def name(self) -> str | None:
        """The name of the release, if the selection is just one name."""
        return self.exact_names[0] if len(self.names) == len(self.exact_names) == 1 else None

    @cached_property
    def _selectors(self) -> dict[str, Json]:
        return {text: parse_selector(text) for text in self.labels}

    def matches(self, release: Labelled) -> bool:
        """Whether the release is selected for itself, and not only because another needs it."""
        has_name = not self.names or any(fnmatchcase(release.name, each) for each in self.names)
        return has_name and (not self.labels or any(matches(each, release.labels) for each in self._selectors.values()))

    def check(self, releases: Iterable[Labelled], owner: str, env: str = "", found: Collection[str] = ()) -> None:
        """Refuse a name or a selector that selects none of the `owner`'s releases, and a label that looks mistyped.

        The names in `found` need no release. `releases` are read only until every name and label has been seen.
        """
        if not (self and self.strict):
            return
        names, selectors = [name for name in self.names if name not in found], dict(self._selectors)
        words, seen = self._label_words(), list[Labelled]()
        for release in releases:
            seen.append(release)
            words = [(key, value) for key, value in words if not _has_label(release, key, value)]
            if release.enabled and self.matches(release):
                names = [name for name in names if not fnmatchcase(release.name, name)]
                selectors = {text: each for text, each in selectors.items() if not matches(each, release.labels)}
            if not (names or selectors or words):
                return
        known = {each.name for each in seen}
        for name in names:
            if not any(fnmatchcase(each, name) for each in known):
                what = name if not _WILDCARD.search(name) else f"that matches {name}"
                raise InputError(f"{owner} has no release {what}{_suggestion(name, seen)}")
        _refuse_unknown_labels(words, seen, owner, is_empty=bool(selectors))
        if names or selectors:
            rest = Selection(names[:1] or self.names, self.labels if names else list(selectors)[:1])
            if disabled := next((each.name for each in seen if rest.matches(each)), None):
                where = f" in {env}" if env else ""
                raise InputError(f"{owner}: release {disabled} is not enabled{where}")
            named = f" {' or '.join(rest.names)}" if rest.names else ""
            raise InputError(f"{owner} has no release{named} with the labels {' or '.join(rest.labels)}")

    def _label_words(self) -> list[tuple[str, str | None]]:
        """Each key and value that the selectors compare. The value is None if only the key matters."""
        words: list[tuple[str, str | None]] = []
        for selector in self._selectors.values():
            for each in selector["matchExpressions"]:
                values = each["values"] if each["operator"] in ("In", "NotIn") else [None]
                words += ((each["key"], value) for value in values)
        return words


def _suggestion(name: str, releases: Collection[Labelled]) -> str:
    """The end of a message about an unknown name, which may be mistyped or be a release's name on the cluster."""
    if named := sorted({each.name for each in releases if each.release_name == name}):
        return f"; that is the releaseName of {first_few(named)}"
    return did_you_mean(name, (each.name for each in releases))


def _has_label(release: Labelled, key: str, value: str | None) -> bool:
    return key in release.labels and value in (None, release.labels[key])


def _refuse_unknown_labels(
    words: Iterable[tuple[str, str | None]], releases: Iterable[Labelled], owner: str, *, is_empty: bool
) -> None:
    """A near miss is refused even if releases match, since `tier!=frnot` selects just what it was meant to spare."""
    known = defaultdict[str, set[str]](set)
    for release in releases:
        for key, value in release.labels.items():
            known[key].add(value)
    for key, given in words:
        if key in known:
            label, hint, listed = f"{key}={given}", did_you_mean(str(given), known[key]), sorted(known[key])
            others = f"; the values of {key} are {first_few(listed, 10)}"
        else:
            label, hint = key, did_you_mean(key, known)
            others = f"; its labels are {first_few(sorted(known), 10)}" if known else "; it has no labels"
        if hint or is_empty:
            raise InputError(f"{owner} has no release with the label {label}{hint or others}")
