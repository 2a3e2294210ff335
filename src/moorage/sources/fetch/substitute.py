"""A project's variables in a release's manifests and values files.

Each string is filled in by itself, so a comment is not read, and a value cannot change the YAML around it.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Origin, blaming
from moorage.manifest.shape import as_json, checked
from moorage.manifest.substitution import SWITCH, UndefinedVariableError, pieces
from moorage.sources.limits import Budget
from moorage.sources.project.file import Spelt
from moorage.sources.yaml.reader import read_documents
from moorage.sources.yaml.spans import Part, Span, parts
from moorage.sources.yaml.writer import as_kustomize_prints, one_line

_USE = re.compile(r"\$[${]")
_ANCHOR_AND_TAG = re.compile(r"(?:[&!]\S*\s+)*")
_QUOTES = "\"'|>"


class Substitution:
    """Fills in variables. `unavailable` says why each of some further variables has no value here."""

    def __init__(self, variables: Mapping[str, Any], unavailable: Mapping[str, str], budget: Budget) -> None:
        self._values = as_json({name: _value_of(each) for name, each in variables.items()}, Origin("substitute"))
        self._texts = dict.fromkeys(unavailable, "") | {name: _text_of(each) for name, each in variables.items()}
        self._unavailable, self._budget = unavailable, budget

    def in_text(self, text: str, name: str, secrets: Collection[str] = ()) -> str:
        """Returns a file's text with every value on the line where it was. The `secrets` are left as they are."""
        if not _USE.search(text):
            return text
        read_documents(text, name)  # this refuses broken YAML, and names its line
        kept, position = list[str](), 0
        for part in (each for each in parts(text) if _USE.search(each.text)):
            if not part.roots and read_documents(part.text, name):
                raise InputError(f"{name}:{part.line}: variables cannot be filled in here; save this part as YAML")
            for span in (each for root in part.roots for each in _strings_with_variables(root)):
                if span.text not in secrets:
                    kept += text[position : part.offset + span.start], self._filled(span, part, name)
                    position = part.offset + span.end
        return "".join([*kept, text[position:]])

    def in_object(self, definition: Definition) -> Definition:
        """Fills in an object that kustomize built. kustomize keeps no quotes that a string can do without."""
        if not _USE.search(text := as_kustomize_prints(definition.body)):
            return definition
        with blaming(repr(definition)):
            [document] = read_documents(self.in_text(text, "as built"), "as built")
        return checked(document.value, definition.origin)

    def _filled(self, span: Span, part: Part, name: str) -> str:
        """Returns what replaces one string in the text."""
        written, text, found, used = part.text[span.start : span.end], span.text or "", [], list[str]()
        position = 0

        def note(variable: str, _: str) -> None:
            if variable in self._unavailable:
                raise InputError(self._unavailable[variable])
            used.append(variable)

        try:
            for position, piece in pieces(text, self._texts, on_use=note):  # noqa: B007 (an error needs it)
                self._budget.count_bytes(len(piece), "with its variables")
                found.append(piece)
        except InputError as error:
            before = written.split("$")[: text.count("$", 0, position) + 1]
            line = part.line_at(span.start) + "".join(before).count("\n")
            advice = "\nDefine it under vars, give a default as in ${name:=default}, or write $${ for a literal ${"
            is_undefined = isinstance(error, UndefinedVariableError)
            raise InputError(f"{name}:{line}: {error}{advice if is_undefined else ''}") from None
        value: Any = "".join(found)
        properties = _ANCHOR_AND_TAG.match(written)[0]  # type: ignore[index]
        is_plain = "!" not in properties and written[len(properties)] not in _QUOTES
        if is_plain and used and found == ["", value, ""]:
            value = self._typed(used, value)
        return properties + one_line(value) + "\n" * written.count("\n", len(properties))

    def _typed(self, used: Sequence[str], result: str) -> Any:
        """An unquoted variable that stands alone has its own type, and its default has the type that YAML gives it."""
        for variable in reversed(used):  # the outermost comes last, after those in its default
            if self._texts.get(variable) == result:
                return self._values[variable]
            if self._texts.get(variable):
                return result
        if "#" not in result:  # YAML would take the rest for a comment
            with suppress(InputError):
                return read_documents(f"value: {result}", "")[0].value["value"]
        return result


def _value_of(variable: Any) -> Any:
    if isinstance(variable, Spelt):
        return variable.value
    if isinstance(variable, dict):
        return {key: _value_of(each) for key, each in variable.items()}
    return list(map(_value_of, variable)) if isinstance(variable, list) else variable


def _text_of(variable: Any) -> str:
    if isinstance(variable, Spelt):
        return variable.text
    if variable is None or isinstance(variable, str):
        return variable or ""
    return json.dumps(_value_of(variable), ensure_ascii=False)


def _strings_with_variables(span: Span) -> Iterator[Span]:
    if _USE.search(span.text or ""):
        yield span
    elif not _opts_out(span):
        for inner in (*(each for entry in span.entries for each in entry), *span.items):
            yield from _strings_with_variables(inner)


def _opts_out(span: Span) -> bool:
    marks = (span.follow(("metadata", where, SWITCH)) for where in ("labels", "annotations"))
    return bool(span.step("kind")) and any(steps[2:] and steps[2][1].text == "disabled" for steps in marks)
