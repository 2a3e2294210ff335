"""What is known about a chart, beside the objects that it gave."""

import msgspec


class Chart(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    version: str
    inputs: str = ""  # a digest of its content, values and flags
    crds: tuple[str, ...] = ()  # the names of those in its crds/ folder, and in its subcharts'
    revision: int = 1  # these two: the .Release that it was rendered for
    upgrade: bool = False
    notes: str = ""  # its NOTES.txt, rendered

    def __str__(self) -> str:
        return f"{self.name}-{self.version}"

    __repr__ = __str__  # notes may hold passwords
