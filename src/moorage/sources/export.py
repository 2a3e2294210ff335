"""A manifest as a folder with one file an object."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from moorage.errors import InputError
from moorage.manifest.definition import Definition
from moorage.manifest.manifest import Manifest
from moorage.manifest.secrets import masked
from moorage.sources.files import Tree
from moorage.sources.yaml.writer import to_yaml

# Hidden, so that the folder can be read as a source.
_INDEX = ".moorage-export"
_MAX_STEM = 200


def export(manifest: Manifest, folder: str | Path) -> list[Path]:
    """Write each object to `<apiVersion>.<kind>-<name>.yaml`, and return the paths.

    The folder must be new, empty or an earlier export, whose files are replaced. Hidden files are left alone.
    Anything else in it is an InputError, and nothing is written. Only its owner can read a Secret's file.
    """
    folder = Tree().allowed(Path(folder))
    bodies = dict(zip(_file_names(manifest.definitions), (each.body for each in manifest.definitions), strict=True))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        earlier = _earlier_export(folder)
        _write(folder / _INDEX, "\n".join(sorted(earlier | bodies.keys())) + "\n")  # if interrupted, it is still ours
        for name in earlier - bodies.keys():
            (folder / name).unlink()
        for name, body in bodies.items():
            _write(folder / name, to_yaml([body]), private=masked(body) is not body)
        _write(folder / _INDEX, "\n".join(sorted(bodies)) + "\n")
    except OSError as error:
        raise InputError(f"cannot export to {error.filename or folder}: {error.strerror}") from None
    return [folder / name for name in bodies]


def _earlier_export(folder: Path) -> set[str]:
    index = folder / _INDEX
    ours = index.read_text(errors="replace").split() if index.exists() else []
    present = {entry.name for entry in folder.iterdir() if not entry.name.startswith(".")}
    if others := sorted(present.difference(ours)):
        raise InputError(f"{folder} holds {others[0]}, which no export wrote; move it, or export to an empty folder")
    return present


def _write(path: Path, text: str, *, private: bool = False) -> None:
    path.unlink(missing_ok=True)  # never write through a link
    path.touch(0o600 if private else 0o666, exist_ok=False)
    path.write_bytes(text.encode())


def _file_names(definitions: Sequence[Definition]) -> list[str]:
    """The plainest name of each that is unique, also where the file system ignores case."""
    stems = [_stem(each, each.ref.name) for each in definitions]
    for longer in _with_namespace, _with_digest:
        uses = Counter(stem.lower() for stem in stems)
        stems = [
            stem if uses[stem.lower()] == 1 and len(stem) <= _MAX_STEM else longer(each)
            for stem, each in zip(stems, definitions, strict=True)
        ]
    return [f"{stem}.yaml" for stem in stems]


def _stem(definition: Definition, name: str) -> str:
    name = name or definition.body["metadata"].get("generateName", "")
    return re.sub(r"[^A-Za-z0-9._-]|^\.", "-", f"{definition.body['apiVersion']}.{definition.ref.kind}-{name}")


def _with_namespace(definition: Definition) -> str:
    return _stem(definition, ".".join(filter(None, (definition.ref.namespace, definition.ref.name))))


def _with_digest(definition: Definition) -> str:
    identity = repr(tuple(definition.ref)) if definition.ref.name else to_yaml([definition.body])
    return f"{_with_namespace(definition)[:_MAX_STEM]}-{hashlib.sha256(identity.encode()).hexdigest()[:10]}"
