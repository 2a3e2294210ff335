"""One object as the user defined it, and its identity."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from moorage.errors import InputError

Json = dict[str, Any]
GroupKind = tuple[str, str]


class Ref(NamedTuple):
    """An object's identity. It has no version: every served version shows the same object."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, body: Json) -> Self:
        metadata = body["metadata"]
        group = body["apiVersion"].rpartition("/")[0]
        return cls(group, body["kind"], metadata.get("namespace") or "", metadata.get("name") or "")

    @property
    def group_kind(self) -> GroupKind:
        return self.group, self.kind

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


class Origin(NamedTuple):
    """Where a definition was written. Line 0 means that the source has no lines."""

    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


NOWHERE = Origin()


@dataclass(frozen=True, slots=True, repr=False)  # no generated repr: the body may be a Secret's
class Definition:
    """An object and where it came from. The body is shared, so nothing may change it in place."""

    ref: Ref
    body: Json
    origin: Origin

    @classmethod
    def of(cls, body: Json, origin: Origin = NOWHERE) -> Self:
        return cls(Ref.of(body), body, origin)

    @property
    def version(self) -> str:
        return str(self.body["apiVersion"]).rpartition("/")[2]

    @property
    def labels(self) -> dict[str, str]:
        return labels_of(self.body)

    @property
    def annotations(self) -> dict[str, str]:
        return annotations_of(self.body)

    def with_body(self, body: Json) -> Self:
        return self.of(body, self.origin)

    def with_metadata(self, **fields: Any) -> Self:
        """A copy with these metadata fields set, or removed where the value is None."""
        merged = self.body["metadata"] | fields
        return self.with_body(self.body | {"metadata": {k: v for k, v in merged.items() if v is not None}})

    def __repr__(self) -> str:
        return f"{self.ref} ({self.origin})" if self.origin.file else str(self.ref)


def dig(value: Any, *path: str) -> Any:
    """The value under these keys, or None where one is missing or its parent is no mapping."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def mapping_at(value: Any, *path: str) -> Json:
    """The mapping under these keys, or an empty one, whatever is really there."""
    found = dig(value, *path)
    return found if isinstance(found, dict) else {}


def mappings_at(value: Any, *path: str) -> list[Json]:
    """The mappings in the list under these keys, or none, whatever is really there."""
    found = dig(value, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def strings_at(value: Any, *path: str) -> list[str]:
    """The strings in the list under these keys, or none, whatever is really there."""
    found = dig(value, *path)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []


def labels_of(body: Json) -> dict[str, str]:
    return mapping_at(body, "metadata", "labels")


def annotations_of(body: Json) -> dict[str, str]:
    return mapping_at(body, "metadata", "annotations")


class DefinitionError(InputError):
    """Input is refused for a fault in its `subjects`. Lint finds the place from a Definition or a Ref among them."""

    def __init__(self, message: str, *subjects: object) -> None:
        super().__init__(message)
        self.subjects = subjects


@contextmanager
def blaming(subject: object) -> Iterator[None]:
    """Has an InputError begin with this, such as a definition, which shows its object and place."""
    try:
        yield
    except InputError as error:
        inner = error.subjects if isinstance(error, DefinitionError) else ()
        raise DefinitionError(f"{subject}: {error}", *inner, subject) from None
