"""A digest of a snapshot and of the programs that render it, taken without parsing or rendering anything."""

import hashlib
import os
import shutil
from functools import cache, partial
from pathlib import Path

import msgspec

from moorage.manifest.shape import as_json
from moorage.sources.fetch.snapshot import Kustomization, Snapshot, TankaEnvironment
from moorage.sources.files import Tree
from moorage.sources.process import Runner, scratch_folder
from moorage.version import __version__

VERSION_SECONDS = 30.0


def fingerprint(snapshot: Snapshot) -> str:
    """Returns no digest if kustomize or Jsonnet is used, since they read files that the snapshot does not hold."""
    if not (inputs := inputs_of(snapshot)):
        return ""
    return digest_with_code([helm_version(snapshot) if snapshot.has_charts else b"", inputs]).hex()


def inputs_of(snapshot: Snapshot) -> bytes:
    """Encodes all that a rendering takes from the snapshot. As with `fingerprint`, the result may be empty."""
    if any(isinstance(part, Kustomization | TankaEnvironment) for part in snapshot.parts):
        return b""
    sources = snapshot.sources
    patches = [(dict(patch.target), file or as_json({"": patch.patch})) for patch, file in snapshot.patches]
    secrets = snapshot.decrypted, sorted(map(sorted, snapshot.secrets.values()))
    content = snapshot.paths, patches, dict(sources.images), secrets, [*map(str, snapshot.warnings)]
    steps = [(type(step).__name__, step) for step in sources.translated.steps] if sources.translated else []
    return _encoded([content, steps])


def digest_with_code(inputs: object) -> bytes:
    """Returns a digest of the inputs and of the code that renders them."""
    return hashlib.sha256(_encoded([_own_version(), inputs])).digest()


def _encoded(inputs: object) -> bytes:
    return msgspec.msgpack.encode(inputs, enc_hook=os.fsencode, order="deterministic")


def helm_version(snapshot: Snapshot) -> bytes:
    """Asks Helm once in a run. Its file would not tell, since that may be a version manager's script."""
    sources = snapshot.sources
    if sources.is_in_operator:
        return operators_helm_version(shutil.which("helm"))
    return bytes(snapshot.once("helm version", partial(_ask_helm, sources.root, sources.time_limit)))


@cache
def operators_helm_version(_path: str | None) -> bytes:
    """Asks Helm once for as long as the operator runs, since its Helm comes with its image."""
    with scratch_folder() as root:
        return _ask_helm(root, VERSION_SECONDS)


def _ask_helm(root: Path | None, time_limit: float | None) -> bytes:
    from moorage.sources.render.helm.renderer import run_helm  # plain files need no renderer

    return run_helm(["version", "--short"], Runner(Tree.of(root), time_limit), "a chart")


@cache
def _own_version() -> str:
    """The code that reads sources may change while the version's number stays."""
    package = Path(__file__).parents[2]
    files = sorted(file for part in ("manifest", "platforms", "sources") for file in (package / part).rglob("*.py"))
    return hashlib.sha256(b"".join([__version__.encode(), *(file.read_bytes() for file in files)])).hexdigest()
