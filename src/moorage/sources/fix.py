"""Cutting fields out of a file's text, leaving its comments and every other byte as they are."""

import codecs
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from moorage.errors import InputError
from moorage.manifest.normalise import removals
from moorage.manifest.paths import Field, without
from moorage.manifest.shape import is_list, objects_in
from moorage.sources.ciphertext import MARK
from moorage.sources.yaml.reader import read_documents
from moorage.sources.yaml.spans import Part, Span, parts

_COMMENT = re.compile(r"(?<=\s)#[^\r\n]*")

_Entry = tuple[Span, Span]


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


def fix_file(path: Path) -> None:
    """Strips the residue from a file, all at once or not at all. A link stays a link."""
    try:
        data = path.read_bytes()
        if MARK in data:  # any edit would break its MAC
            return
        # Python would write UTF-16 back in this machine's byte order.
        encoding = "utf-16-be" if data.startswith(codecs.BOM_UTF16_BE) else json.detect_encoding(data)
        if (fixed := without_fields(data.decode(encoding), _residue_in).encode(encoding)) != data:
            _replace(path.resolve(), data, fixed)
    except OSError as error:
        raise InputError(f"cannot fix {path}: {error.strerror}") from None


def _replace(path: Path, old: bytes, new: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".moorage-") as folder:
        with (draft := Path(folder, path.name)).open("wb") as file:
            file.write(new)
            file.flush()
            os.fsync(file)
        with suppress(PermissionError):  # only root may give a file away
            os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        shutil.copymode(path, draft)
        if path.read_bytes() != old:
            raise InputError(f"{path} changed while it was being fixed, and is left alone; run again")
        draft.replace(path)


def _residue_in(document: Any) -> list[Field]:
    objects = zip(_object_fields(document), objects_in(document), strict=True)
    return [(*place, *field) for place, definition in objects for field in removals(definition)]


def _object_fields(document: Any) -> Iterator[Field]:
    if not is_list(document):
        yield ()
        return
    for index, item in enumerate(document["items"] or ()):
        yield from (("items", index, *field) for field in _object_fields(item))


def without_fields(text: str, doomed: Callable[[Any], Sequence[Field]]) -> str:
    """The text less the fields that `doomed` names in each document's value.

    Each edited document is read again. Unless it lacks exactly those fields, as when an alias shares one, it stays.
    """
    edits = []
    for part in parts(text):
        values = _values(part.text)
        fields = [doomed(value) for value in values]
        if any(fields) and len(part.roots) == len(values):
            cuts = [cut for root, each in zip(part.roots, fields, strict=True) for cut in _cuts(part, root, each)]
            edited = _edited(part.text, cuts)
            with suppress(InputError):
                if _values(edited) == [without(value, each) for each, value in zip(fields, values, strict=True)]:
                    edits.append(_Edit(part.offset, part.offset + len(part.text), edited))
    return _edited(text, edits)


def _values(text: str) -> list[Any]:
    return [document.value for document in read_documents(text, "the file")]


def _edited(text: str, edits: Sequence[_Edit]) -> str:
    pieces: list[str] = []
    position = 0
    for edit in sorted(edits):
        pieces += text[position : edit.start], edit.text
        position = edit.end
    return "".join([*pieces, text[position:]])


def _cuts(part: Part, root: Span, fields: Sequence[Field]) -> Iterator[_Edit]:
    keys: dict[Field, set[str | int]] = {}
    for field in fields:
        keys.setdefault(field[:-1], set()).add(field[-1])
    for parent, doomed in keys.items():
        if len(steps := root.follow(parent)) == len(parent):
            yield from _cuts_in(part.text, steps[-1][1] if steps else root, doomed)


def _cuts_in(text: str, mapping: Span, doomed: set[str | int]) -> Iterator[_Edit]:
    runs = [(cut, list(run)) for cut, run in groupby(mapping.entries, lambda entry: entry[0].text in doomed)]
    for index, (cut, run) in enumerate(runs):
        if not cut:
            continue
        start, end = run[0][0].start, run[-1][1].end
        if not mapping.is_flow and not _before(text, start).strip():
            yield from (_cut_lines(text, entry) for entry in run)
        elif index + 1 < len(runs):  # after a dash or in brackets, the next key moves up into its place
            following = runs[index + 1][1][0][0].start
            kept = (comment + _new_line(text, following) for comment in _comments(text, run, start, following))
            yield _Edit(start, following, "".join(kept))
        elif index:  # the last in its brackets takes the comma before it
            preceding = runs[index - 1][1][-1][1].end
            kept = (f" {comment}{_new_line(text, start)}" for comment in _comments(text, run, preceding, end))
            yield _Edit(preceding, end, "".join(kept))


def _cut_lines(text: str, entry: _Entry) -> _Edit:
    """Comments among the lines stay, at the key's own indent: any deeper could join a block of text above."""
    start, indent = entry[0].start, _before(text, entry[0].start)
    end = text.find("\n", entry[1].end) + 1 or len(text)
    kept = (indent + comment + _line_break(text, start) for comment in _comments(text, [entry], start, end))
    return _Edit(start - len(indent), end, "".join(kept))


def _comments(text: str, entries: Sequence[_Entry], start: int, end: int) -> Iterator[str]:
    for scalar in (scalar for entry in entries for span in entry for scalar in span.scalars()):
        yield from _COMMENT.findall(text, start, scalar.start)
        start = scalar.end
    yield from _COMMENT.findall(text, start, end)


def _before(text: str, offset: int) -> str:
    return text[text.rfind("\n", 0, offset) + 1 : offset]


def _line_break(text: str, offset: int) -> str:
    ending = text.find("\n", offset)
    return "\r\n" if text[(ending if ending >= 0 else text.rfind("\n")) - 1] == "\r" else "\n"


def _new_line(text: str, offset: int) -> str:
    """What starts a line at the column of this offset."""
    return _line_break(text, offset) + " " * len(_before(text, offset))
