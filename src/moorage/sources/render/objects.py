"""The objects in a manifest file, or in what a renderer printed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Origin
from moorage.manifest.shape import objects_in
from moorage.sources.fetch.snapshot import File
from moorage.sources.limits import Budget
from moorage.sources.yaml.events import Document
from moorage.sources.yaml.reader import decode, stream_documents, stream_parts


def written_objects(file: File, budget: Budget) -> Iterator[Definition]:
    return chain.from_iterable(objects for _, _, objects in written_parts(file, budget))


def written_parts(file: File, budget: Budget) -> Iterator[tuple[str, int, Iterator[Definition]]]:
    """Each text between `---` lines, with its first line and its objects, which are parsed only if they are read.

    The objects of an encrypted file get their lines in the file as it is stored.
    """
    name, stored_lines = file.name if file.lines is None else f"{file.name}, as decrypted", iter(file.lines or ())

    def objects(documents: Iterator[Document]) -> Iterator[Definition]:
        for document in documents:
            if line := document.joined_at:  # kubectl would silently keep only the last object
                raise InputError(f"{name}:{line}: this is the kind of a second object; put --- between them")
            if file.lines is None:
                yield from _objects(document, file.name, budget)
                continue
            stored = Document(document.value, next(stored_lines, 1), {})
            if stored.value != {}:  # this is what sops makes of an empty document
                yield from _objects(stored, file.name, budget)

    for text, line, documents in stream_parts(decode(file.data, file.name), name, budget):
        yield text, line, objects(documents)


def rendered_objects(text: str, name: str, budget: Budget) -> list[Definition]:
    """Lines of a renderer's output would mislead, so its objects get only the name of the file they were made from."""
    origin, shown = Origin(name), f"{name}, as rendered"
    documents = stream_documents(text, shown, budget)
    return [replace(each, origin=origin) for document in documents for each in _objects(document, shown, budget)]


def _objects(document: Document, name: str, budget: Budget) -> Iterator[Definition]:
    for definition in objects_in(document.value, Origin(name, document.line), document.item_lines):
        budget.count_object(definition.origin)
        yield definition
