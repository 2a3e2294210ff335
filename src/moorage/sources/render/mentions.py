"""Telling from a chart's text alone that it cannot make some kind of object, so that it need not be rendered."""

from collections.abc import Collection, Iterator
from functools import partial

from moorage.errors import InputError
from moorage.sources.fetch.chart_archive import read_archive
from moorage.sources.fetch.snapshot import ChartFolder, HelmChart, Snapshot


def may_mention(snapshot: Snapshot, words: Collection[str]) -> bool:
    """Whether a word, such as a kind or an API group, is in a chart or its values. Any other source may have it."""
    wanted = frozenset(word.encode() for word in words)
    for part in snapshot.parts:
        if not isinstance(part, HelmChart):
            return True
        if any(word in text for text in part.given for word in wanted):
            return True
        if snapshot.once(("mentions", part.content, wanted), partial(_has, part.content, wanted)):
            return True
    return False


def _has(content: ChartFolder | bytes, words: Collection[bytes]) -> bool:
    try:
        return any(word in text for text in _texts(content) for word in words)
    except InputError:  # rendering the chart will say what is wrong with it
        return True


def _texts(content: ChartFolder | bytes) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield from read_archive(content, "").files.values()
        return
    for path, data in content.files:
        yield from _texts(data) if path.suffix == ".tgz" else [data]
    for dependency in content.dependencies:
        yield from _texts(dependency)
