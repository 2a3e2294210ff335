"""The file of a saved plan, in format 2. Format 1 lacks the order, and the content of what is deleted."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from moorage.engine.results import Action
from moorage.errors import InputError, first_few
from moorage.release.record import digest_of

FORMAT = 2
KIND = "moorage.dev/plan"


class Mark(NamedTuple):
    name: str  # for messages, with secret values hidden
    digest: str


Marks = dict[str, Mark]  # by a digest of the name as it is


class SavedObject(Struct, frozen=True, omit_defaults=True):
    name: str
    definition: Marks = {}  # its parts, less what a chart generates
    action: Action = Action.UNCHANGED
    fields: Marks = {}  # the live values that the action overwrites, as predicted without the server
    generated: Marks = {}  # the live values that it overwrites with generated ones
    checked: Marks | None = None  # the fields that the server said would change, if it was asked
    deleted: Marks | None = None  # the content of an object that is deleted or replaced


class Order(Struct, frozen=True):
    """What a release waits for, besides what its objects imply."""

    after: tuple[str, ...]  # the contexts of the earlier stages
    needs: tuple[str, ...]

    def differences(self, now: "Order") -> list[str]:
        pairs = ("the clusters before it", self.after, now.after), ("the releases that it needs", self.needs, now.needs)
        return [
            f"{what} were {first_few(old) or 'none'}, and are now {first_few(new) or 'none'}"
            for what, old, new in pairs
            if old != new
        ]


class Witness(NamedTuple):
    """An object whose UID only readers of this one cluster know. It is the key of every digest."""

    kind: str
    namespace: str
    name: str


class SavedRelease(Struct, frozen=True, omit_defaults=True):
    context: str  # as the environment names it
    server: str
    namespace: str
    name: str  # on the cluster
    witness: Witness
    proof: str  # a digest of nothing, which shows whether the key is the same
    inputs: Marks  # its charts with their values, and its settings
    objects: dict[str, SavedObject]
    order: Order | None = None
    pruned: bool = False  # it has left the project's file, and is deleted


class SavedPlan(Struct, frozen=True, omit_defaults=True):
    env: str
    salt: str
    releases: tuple[SavedRelease, ...]
    names: tuple[str, ...] = ()  # these three: the selection of a project's releases
    labels: tuple[str, ...] = ()
    with_needs: bool = False


class _Header(Struct):
    kind: str
    format: int


class _File(_Header):
    checksum: str
    plan: SavedPlan


def encode(plan: SavedPlan) -> bytes:
    return msgspec.json.encode(_File(KIND, FORMAT, digest_of(plan), plan)) + b"\n"


def decode(data: bytes, name: str) -> SavedPlan:
    """Decode a saved plan. No error quotes the data, since a file that was given by mistake may hold anything."""
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.kind == KIND and header.format > FORMAT:
            raise InputError(
                f"{name} is a saved plan in format {header.format}, and this moorage reads format {FORMAT}: "
                "upgrade moorage, or plan again with this one"
            )
        file = msgspec.json.decode(data, type=_File)
        if file.format > 0 and (file.kind, file.checksum) == (KIND, digest_of(file.plan)):
            return file.plan
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass
    raise InputError(f"{name} is damaged, or is not a saved plan; make one with `moorage plan --out FILE`")
