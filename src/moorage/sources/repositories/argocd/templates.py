"""Filling in an ApplicationSet's templates, in either syntax. Each string and each key is a template of its own."""

import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Json, dig
from moorage.sources.limits import Budget
from moorage.sources.repositories.argocd import go_templates

_TAG = re.compile(r"\{\{(.*?)(\}\}|\Z)", re.DOTALL)
_FIELD = re.compile(r"\{\{ *((?:\.[A-Za-z_]\w*)+) *\}\}", re.ASCII)
_MISSING_KEY = {f"missingkey={mode}": mode for mode in ("default", "invalid", "zero", "error")}


class Templates:
    """The syntax that one ApplicationSet has chosen."""

    def __init__(self, *, is_go: bool, options: Sequence[str] = ()) -> None:
        if is_go and (unknown := [each for each in options if each not in _MISSING_KEY]):
            raise InputError(f"goTemplateOptions has {unknown[0]}, which Go's templates do not know")
        self.is_go = is_go
        self._missing_key = _MISSING_KEY[options[-1]] if is_go and options else "default"
        self._budget, self._seconds = Budget(), 0.0

    def fill(self, jobs: Sequence[tuple[Any, Json]]) -> list[Any]:
        """Returns each job's value, with its strings filled in from the job's parameters."""
        filled = [self._without_helm(value, parameters) for value, parameters in jobs]
        left = [
            (done, texts, parameters)
            for done, (_, parameters) in zip(filled, jobs, strict=True)
            if (texts := [text for text, result in done.items() if result is None])
        ]
        if left:
            began = time.monotonic()
            results = go_templates.expand([each[1:] for each in left], self._missing_key, self._seconds)
            self._seconds += time.monotonic() - began
            for (done, texts, _), row in zip(left, results, strict=True):
                done.update(zip(texts, row, strict=True))
        return [_with_strings(value, done.get) for (value, _), done in zip(jobs, filled, strict=True)]

    def _without_helm(self, value: Any, parameters: Json) -> dict[str, str | None]:
        """Returns what each of the value's strings becomes, or None for one that needs Go's templates."""
        found: dict[str, str | None] = {}

        def fill(text: str) -> None:
            found[text] = _plain_fields(text, parameters) if self.is_go else _tags(text, parameters)
            self._budget.count_bytes(len(found[text] or text), "what its templates expand to")

        _with_strings(value, fill)
        return found


def normalize(name: str) -> str:
    """Argo CD's function of that name, which makes a DNS name."""
    return re.sub("[^-a-z0-9.]", "-", name.lower())[:253].strip("-.")


def _with_strings(value: Any, change: Callable[[str], str | None]) -> Any:
    if isinstance(value, dict):
        return {change(key): _with_strings(item, change) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_with_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _tags(text: str, parameters: Json) -> str:
    """Fills in the default syntax, in which an unknown key stays as it is written."""

    def value_of(tag: re.Match[str]) -> str:
        if not tag[2]:
            raise InputError("a template has {{ without }}")
        value = parameters.get(tag[1].strip())
        return value if isinstance(value, str) else tag[0]

    is_template = any("}}" in line.partition("{{")[2] for line in text.split("\n"))
    return _TAG.sub(value_of, text) if is_template else text


def _plain_fields(text: str, parameters: Json) -> str | None:
    """Most Go templates only name parameters that are strings, which saves starting Helm."""
    parts = _FIELD.split(text)
    if any("{{" in each or each.endswith("{") for each in parts[::2]):
        return None
    parts[1::2] = [dig(parameters, *field.split(".")[1:]) for field in parts[1::2]]
    return "".join(parts) if all(isinstance(each, str) for each in parts) else None
