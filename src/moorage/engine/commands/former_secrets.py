"""Hiding the live values that a controller may once have decrypted. Nothing on the cluster says which those are."""

import re
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from moorage.engine.redact import looks_secret
from moorage.engine.results import Change, Outcome
from moorage.manifest import kinds
from moorage.manifest.gitops import Controller
from moorage.manifest.secrets import MASK
from moorage.manifest.values import leaves
from moorage.sources.project.checkout import words_committed

_WORD = re.compile(r"\w+|[^\w\s]{4,}")
_LARGEST_PLAIN_NUMBER = 999


def without_former_secrets(outcomes: Sequence[Outcome], controller: Controller, path: Path | None) -> list[Outcome]:
    """Hides each old line that looks like a credential's, or has a word that the checkout never had in the clear."""
    changes = [change for each in outcomes if _may_hide(each) for change in each.changes]
    doubtful = {word for change in changes for word in _words(change.before) - _words(change.after)}
    doubtful -= _words([each.ref.name for each in outcomes])
    if doubtful and path:
        doubtful -= words_committed(path, controller.applied_commit, doubtful)

    def hidden(change: Change) -> Change:
        staying, is_written = set(_lines(change.after)), controller.manager in (change.manager or controller.manager)

        def is_suspect(line: str) -> bool:
            is_unknown = is_written and not doubtful.isdisjoint(_words(line))
            return line not in staying and (is_unknown or looks_secret(f"{change.path} {line}"))

        return replace(change, before=_masked(change.before, is_suspect))

    return [structs.replace(o, changes=tuple(map(hidden, o.changes))) if _may_hide(o) else o for o in outcomes]


def _may_hide(outcome: Outcome) -> bool:
    """The old values of a CRD or a role tell the risk of a change."""
    return outcome.ref.group_kind != kinds.CRD and outcome.ref.group != kinds.RBAC


def _lines(value: Any) -> Iterator[str]:
    return (line for _, leaf in leaves([value]) if _may_be_secret(leaf) for line in str(leaf).split("\n"))


def _words(value: Any) -> Set[str]:
    return {word for line in _lines(value) for word in _WORD.findall(line)}


def _may_be_secret(leaf: Any) -> bool:
    return isinstance(leaf, str) or (isinstance(leaf, int | float) and abs(leaf) > _LARGEST_PLAIN_NUMBER)


def _masked(value: Any, is_suspect: Callable[[str], bool]) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, is_suspect) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, is_suspect) for item in value]
    lines = list(_lines(value))
    shown = [MASK if line and is_suspect(line) else line for line in lines]
    return value if shown == lines else "\n".join(shown)
