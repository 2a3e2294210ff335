"""Kustomizations, through the real kustomize."""

import shutil
from pathlib import Path

from moorage.errors import InputError
from moorage.manifest.definition import Definition
from moorage.sources.confinement import refuse_escaping_kustomization, refuse_outward_links
from moorage.sources.locate import KUSTOMIZATIONS
from moorage.sources.reading import Reading
from moorage.sources.renderers import run
from moorage.sources.yaml_reader import decode


def build(folder: Path, reading: Reading) -> list[Definition]:
    name = reading.name(next((folder / name for name in KUSTOMIZATIONS if (folder / name).exists()), folder))
    if reading.root:
        refuse_outward_links(reading.root, reading)
        refuse_escaping_kustomization(reading.allowed(folder), reading)
    # An absolute path is never taken for a flag or a repository. Confined, kustomize has no PATH and so no git.
    output = run([*_command(name), folder.resolve()], reading, what=f"{name}: kustomize")
    return reading.rendered(decode(output, name), name)


def _command(name: str) -> tuple[str, str]:
    for program, verb in ("kustomize", "build"), ("kubectl", "kustomize"):
        if path := shutil.which(program):
            return path, verb
    raise InputError(
        f"{name} needs kustomize or kubectl, and neither is on PATH; install one, "
        "for example with `brew install kustomize` or `conda install -c conda-forge kustomize`"
    )
