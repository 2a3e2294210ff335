"""The objects in a manifest file, or in what a renderer printed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, repeat

from moorage.manifest.definition import Definition, Origin
from moorage.manifest.shape import objects_in
from moorage.sources.fetch.snapshot import File
from moorage.sources.limits import Budget
from moorage.sources.yaml.reader import decode, stream_documents


def written_objects(file: File, budget: Budget) -> Iterator[Definition]:
    """The objects of an encrypted file get their lines in the file as it is stored."""
    text = decode(file.data, file.name)
    if file.lines is None:
        yield from _objects(text, file.name, budget)
        return
    documents = stream_documents(text, f"{file.name}, as decrypted", budget)
    for document, line in zip(documents, chain(file.lines, repeat(1)), strict=False):
        if document.value != {}:  # this is what sops makes of an empty document
            yield from _counted(objects_in(document.value, Origin(file.name, line)), budget)


def rendered_objects(text: str, name: str, budget: Budget) -> list[Definition]:
    """Lines of a renderer's output would mislead, so its objects get only the name of the file they were made from."""
    origin = Origin(name)
    return [replace(each, origin=origin) for each in _objects(text, f"{name}, as rendered", budget)]


def _objects(text: str, name: str, budget: Budget) -> Iterator[Definition]:
    for document in stream_documents(text, name, budget):
        yield from _counted(objects_in(document.value, Origin(name, document.line), document.item_lines), budget)


def _counted(definitions: Iterator[Definition], budget: Budget) -> Iterator[Definition]:
    for definition in definitions:
        budget.count_object(definition.origin)
        yield definition
