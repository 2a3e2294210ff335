"""Chart versions and ranges of them, such as `^1.2` or `>=1.0 <3`, with the meaning that Helm gives them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from moorage.errors import InputError

_LABEL = r"(?!0\d+(?![0-9A-Za-z-]))[0-9A-Za-z-]+"  # a number in a pre-release has no leading zero
_SUFFIX = rf"(?:-({_LABEL}(?:\.{_LABEL})*))?(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
_NUMBER, _PART = r"(\d{1,19})", r"(\d{1,19}|[xX*])"
_VERSION = re.compile(rf"v?{_NUMBER}(?:\.{_NUMBER})?(?:\.{_NUMBER})?{_SUFFIX}", re.ASCII)
_STRICT = re.compile(r"(?:(?:0|[1-9]\d*)\.){2}(?:0|[1-9]\d*)(?:[-+].*)?", re.ASCII)
_COMPARISON = re.compile(rf"(!=|>=|=>|<=|=<|~>|[=<>~^])?v?{_PART}(?:\.{_PART})?(?:\.{_PART})?{_SUFFIX}", re.ASCII)
_MAX_LENGTH = 512  # of a range, as in Helm


class Version(NamedTuple):
    """A version, whose fields sort in the order of precedence. Build metadata takes no part in that."""

    numbers: tuple[int, ...]
    is_release: bool
    prerelease: tuple[tuple[bool, int, str], ...]


class _Comparison(NamedTuple):
    operator: str
    bound: Version
    given: int  # how many of the three numbers come before a wildcard or the end


def parse(text: str) -> Version | None:
    """Returns None for text that is no version. A leading `v` and missing numbers are accepted."""
    if not (found := _VERSION.fullmatch(text)):
        return None
    return _version([int(each) for each in found.groups()[:3] if each], found[4])


def is_strict(text: str) -> bool:
    """Whether the text is a version with all three numbers and no `v`. Helm ignores a registry's other tags."""
    return bool(_STRICT.fullmatch(text) and parse(text))


def satisfies(version: str, constraint: str) -> bool:
    """Whether the version lies in the range. A range that is not valid raises InputError."""
    return newest([version], constraint) is not None


def newest(versions: Iterable[str], constraint: str | None) -> str | None:
    """Returns the version that is spelled as the constraint is, or else the highest in that range, or None."""
    alternatives = _alternatives(constraint or "*")
    parsed = {text: version for text in versions if (version := parse(text))}
    if constraint in parsed:
        return constraint
    matching = (text for text, version in parsed.items() if any(_meets(version, each) for each in alternatives))
    return max(matching, key=parsed.__getitem__, default=None)


def newest_tag(tags: Iterable[str], constraint: str) -> str | None:
    """Returns the highest tag in the range. A tag is a version if it has all three numbers, with or without a `v`."""
    return newest((tag for tag in tags if is_strict(tag.removeprefix("v"))), constraint)


def _version(numbers: list[int], prerelease: str | None) -> Version:
    labels = prerelease.split(".") if prerelease else []
    order = tuple((False, int(each), "") if each.isdigit() and len(each) < 20 else (True, 0, each) for each in labels)
    return Version((*numbers, 0, 0, 0)[:3], not labels, order)


def _alternatives(constraint: str) -> list[list[_Comparison]]:
    if len(constraint) > _MAX_LENGTH:
        raise InputError(f"a range of versions is longer than the limit of {_MAX_LENGTH} characters")
    alternatives = []
    for text in constraint.split("||"):
        text = re.sub(r"([^\s,]+)\s+-\s+(?=\S)", r">=\1 <=", text)
        words = re.split(r"\s*,\s*|\s+", re.sub(r"(?<=[=<>~^])\s+(?=[\w*])", "", text).strip())
        found = [match for word in words if (match := _COMPARISON.fullmatch(word))]
        if len(found) < len(words):
            raise InputError(f"{constraint!r} is not a version or a range of versions, such as 1.2.3 or ^1.2")
        alternatives.append([_comparison(match) for match in found])
    return alternatives


def _comparison(match: re.Match[str]) -> _Comparison:
    operator, *parts, prerelease = match.groups(default="")
    given = next((index for index, part in enumerate(parts) if not part.isdigit()), len(parts))
    return _Comparison(operator, _version([int(part) for part in parts[:given]], prerelease), given)


def _meets(version: Version, comparisons: list[_Comparison]) -> bool:
    if not version.is_release and all(each.bound.is_release for each in comparisons):
        return False
    return all(_holds(version, *each) for each in comparisons)


def _holds(version: Version, operator: str, bound: Version, given: int) -> bool:
    def shares(count: int) -> bool:
        return version.numbers[:count] == bound.numbers[:count]

    match operator:
        case ">=" | "=>":
            return version >= bound
        case "<":
            return version < bound
        case ">":
            return version > bound and not (given in (1, 2) and shares(given))
        case "<=" | "=<":
            return version <= bound or (given < 3 and shares(given or 2))
        case "!=" if given in (1, 2):
            return not shares(given) or (given == 2 and version.prerelease != bound.prerelease)
        case "!=":
            return version != bound
        case "^":
            first_above_zero = next((place for place, number in enumerate(bound.numbers, 1) if number), given or 3)
            return version >= bound and shares(first_above_zero)
        case "" | "=" if given == 3:
            return version == bound
        case _:  # a tilde, or a version with a wildcard
            return version >= bound and ((given == 3 and not any(bound.numbers)) or shares(min(given, 2)))
