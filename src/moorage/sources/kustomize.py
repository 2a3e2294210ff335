"""Kustomizations, through the real kustomize."""

from pathlib import Path

from moorage.manifest.definition import Definition
from moorage.sources.confinement import refuse_escaping_kustomization, refuse_outward_links
from moorage.sources.locate import KUSTOMIZATIONS
from moorage.sources.reading import Reading
from moorage.sources.renderers import find, run
from moorage.sources.yaml_reader import decode


def build(folder: Path, reading: Reading) -> list[Definition]:
    name = reading.name(next((folder / name for name in KUSTOMIZATIONS if (folder / name).exists()), folder))
    if reading.root:
        refuse_outward_links(reading.root, reading)
        refuse_escaping_kustomization(reading.allowed(folder), reading)
    program = find(name, "kustomize", "kubectl", package="kustomize")
    verb = "build" if Path(program).stem == "kustomize" else "kustomize"
    # An absolute path is never taken for a flag or a repository. Confined, kustomize has no PATH and so no git.
    output = run([program, verb, folder.resolve()], reading, what=f"{name}: kustomize")
    return reading.rendered(decode(output, name), name)
