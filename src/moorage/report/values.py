"""A release's values, as a table and as JSON."""

import json
from collections.abc import Iterator

from moorage.engine.results import ReleaseValues, Value
from moorage.manifest.definition import Json
from moorage.report.document import present, warnings_document
from moorage.report.lines import BLANK, Line

WIDEST = 72  # a longer value pushes only its own origin along, not the whole column


def value_lines(found: ReleaseValues) -> Iterator[Line]:
    if not found.charts:
        yield (f"Release {found.release} has no chart, and so no values",)
    for number, chart in enumerate(found.charts):
        if number:
            yield BLANK
        yield ((f"Chart {chart.chart}", "bold"),)
        texts = [f"{each.path}: {_shown(each)}" for each in chart.values]
        width = max((len(text) for text in texts if len(text) <= WIDEST), default=0)
        for text, each in zip(texts, chart.values, strict=True):
            origin = f"{each.origin} (default)" if each.is_default else each.origin
            yield f"  {text:<{width}}  ", (origin, "dim" if each.is_default else "cyan")


def values_document(found: ReleaseValues) -> Json:
    def entry(each: Value) -> Json:
        marks = present(default=each.is_default, hidden=each.is_hidden, removed=each.is_removed)
        return {"path": each.path, "field": each.field, "value": each.value, "origin": each.origin, **marks}

    charts = [{"chart": each.chart, "values": list(map(entry, each.values))} for each in found.charts]
    return {"release": found.release, "charts": charts, **present(**warnings_document(found.warnings))}


def _shown(each: Value) -> str:
    if each.is_removed:
        return "(removed)"
    return str(each.value) if each.is_hidden else json.dumps(each.value, ensure_ascii=False)
