"""CRDs are most of a large release's text and seldom change, so one whose text is known is not parsed again."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from moorage.manifest import kinds
from moorage.manifest.chart import as_under_helm
from moorage.manifest.definition import Definition, Json, Ref, dig
from moorage.manifest.normalise import normalised
from moorage.sources.limits import Budget
from moorage.sources.yaml.events import Document


class CrdText(NamedTuple):
    """What parsing a CRD's text gave, besides the object."""

    name: str
    lines_above: int  # of comments
    values: int  # as counted against the limit


class KnownCrds:
    """`texts` is what `among` gave for these `objects`, by digests that hold only for the same `parser`."""

    def __init__(self, parser: str, texts: Mapping[str, tuple[str, int, int]], objects: Iterable[Json]) -> None:
        crds = _by_name(objects)
        self._parser, self._seen = parser, set[str]()
        self._known = {key: (CrdText(*text), crds[text[0]]) for key, text in texts.items() if text[0] in crds}

    def documents(self, text: str, line: int, budget: Budget, parsing: Iterator[Document]) -> Iterable[Document]:
        """`parsing` is begun only if the text is not known."""
        if kinds.CRD[1] not in text:
            return parsing
        key = hashlib.sha256(f"{self._parser}{text}".encode()).hexdigest()[:32]
        self._seen.add(key)
        if key in self._known and (known := self._known[key][0]).values <= budget.values_left:
            budget.values_left -= known.values
            return [Document(self._known[key][1], line + known.lines_above, {})]
        values_left, aliased = budget.values_left, budget.aliased
        if len(documents := list(parsing)) == 1 and budget.aliased == aliased:
            body, start, _ = documents[0]
            if dig(body, "kind") == kinds.CRD[1] and isinstance(name := dig(body, "metadata", "name"), str):
                self._known[key] = CrdText(name, start - line, values_left - budget.values_left), body
        return documents

    def among(self, objects: Iterable[Json]) -> dict[str, tuple[str, int, int]]:
        """The texts that were read and that these objects can stand for."""
        crds, seen = _by_name(objects), ((key, *known) for key, known in self._known.items() if key in self._seen)
        return {key: text for key, text, parsed in seen if _is_normal_form(crds.get(text.name), Definition.of(parsed))}


def _is_normal_form(stored: Json | None, parsed: Definition) -> bool:
    """Whether the text comes from a file or, next time, from a chart."""
    return all(stored == normalised(each, lambda _: None).body for each in (parsed, as_under_helm(parsed)))


def _by_name(objects: Iterable[Json]) -> dict[str, Json]:
    return {ref.name: body for body in objects if (ref := Ref.of(body)).group_kind == kinds.CRD}
