"""How much input moorage takes. Each limit is far above real use: all of Kubeflow is 8 MiB and 583 objects."""

from dataclasses import dataclass, field

from moorage.errors import InputError

MIB = 1 << 20
MAX_BYTES = 128 * MIB
MAX_ALIAS_BYTES = 16 * MIB  # as JSON
MAX_OBJECTS = 200_000
MAX_DOCUMENTS = 1_000_000  # in one file, empty ones included
MAX_VALUES = 4_000_000  # three bytes of text can take a hundred in memory
MAX_DEPTH = 150  # the deepest CRD schemas have about 40 levels
DOWNLOAD_SECONDS = 120.0
FETCH_SECONDS = 600.0  # for git, which may wait for a passphrase
MAX_REPOSITORY_BYTES = 2048 * MIB  # one commit's files
MAX_REPOSITORY_FILES = 500_000
MAX_RENDERER_MEMORY = 1024 * MIB  # when confined


@dataclass(slots=True)
class Budget:
    """What all sources of one release have used so far."""

    size: int = 0
    aliased: int = 0
    objects: int = 0
    values_left: int = field(default_factory=lambda: MAX_VALUES)

    def count_bytes(self, size: int, place: object) -> None:
        self.size += size
        if self.size > MAX_BYTES:
            raise too_large(f"{place}: the input", MAX_BYTES)

    def count_alias(self, size: int, place: object) -> None:
        self.aliased += size
        if self.aliased > MAX_ALIAS_BYTES:
            raise InputError(f"{place}: aliases expand to more than the limit of {MAX_ALIAS_BYTES // MIB} MiB")

    def count_object(self, place: object, number: int = 1) -> None:
        self.objects += number
        if self.objects > MAX_OBJECTS:
            raise InputError(f"{place}: the input has more than the limit of {MAX_OBJECTS:,} objects")

    def since(self, earlier: "Budget") -> "Budget":
        """Returns a budget that has used only what this one has since it was `earlier`."""
        used = self.size - earlier.size, self.aliased - earlier.aliased, self.objects - earlier.objects
        return Budget(*used, values_left=MAX_VALUES - (earlier.values_left - self.values_left))

    def add(self, used: "Budget", place: object) -> None:
        self.count_bytes(used.size, place)
        self.count_alias(used.aliased, place)
        self.count_object(place, used.objects)
        self.values_left -= MAX_VALUES - used.values_left
        if self.values_left < 0:
            raise too_many_values(place)


def too_large(what: str, limit: int) -> InputError:
    return InputError(f"{what} is larger than the limit of {limit // MIB} MiB")


def too_many_values(place: object) -> InputError:
    return InputError(f"{place}: the input has more than the limit of {MAX_VALUES:,} scalars, mappings and lists")


def too_deep(place: object) -> InputError:
    return InputError(f"{place}: nested deeper than the limit of {MAX_DEPTH} levels")


def depth(value: object) -> int:
    """How many mappings and lists lie inside one another."""
    levels, level, containers = 0, [value], (dict, list)
    while level := [item for item in level if isinstance(item, containers)]:
        levels += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return levels
