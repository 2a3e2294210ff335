"""What is known about a chart, beside the objects that it gave."""

import msgspec

from moorage.manifest.definition import Definition

HOOK = "helm.sh/hook"


class Chart(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    version: str
    inputs: str = ""  # a digest of its content, values and flags
    crds: tuple[str, ...] = ()  # the names of those in its crds/ folder, and in its subcharts'
    revision: int = 1  # these two: the .Release that it was rendered for
    upgrade: bool = False
    notes: str = ""  # its NOTES.txt, rendered
    hooks: tuple[str, ...] = ()  # as `hook_name` gives them
    options: str = ""  # a digest of the config and the settings that it was deployed with
    checksums: tuple[str, ...] = ()  # the values of annotations that hash something generated

    def __str__(self) -> str:
        return f"{self.name}-{self.version}"

    __repr__ = __str__  # notes may hold passwords


def hook_name(definition: Definition) -> str:
    """Empty for an object that is no Helm hook."""
    return f"{definition.ref} at {definition.annotations[HOOK]}" if HOOK in definition.annotations else ""
