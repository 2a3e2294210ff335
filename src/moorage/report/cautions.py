"""Warnings that differ only in a kind, said as one."""

import re
from collections.abc import Iterable

_UNREPORTED = re.compile(r"no controller has reported on any (.+), so none is known to work")


def can_wait(warning: str) -> bool:
    """Whether others like it may follow, and there is nothing to do about it during the run."""
    return bool(_UNREPORTED.fullmatch(warning))


def gathered(warnings: Iterable[str]) -> list[str]:
    texts = list(dict.fromkeys(warnings))
    kinds = sorted(match[1] for text in texts if (match := _UNREPORTED.fullmatch(text)))
    if len(kinds) < 2:
        return texts
    heading = "no controller has reported on these kinds, so none is known to work:"
    return [*(text for text in texts if not can_wait(text)), "\n    ".join([heading, *kinds])]
