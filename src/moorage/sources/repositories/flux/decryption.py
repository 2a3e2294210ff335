"""SOPS, where Flux decrypts. Without a key, each encrypted value gets a stand-in that changes when it does."""

import base64
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, dig, mapping_at, mappings_at, strings_at
from moorage.manifest.shape import checked
from moorage.sources.ciphertext import ENCRYPTED_VALUE, MARK, is_decrypted_in_cluster
from moorage.sources.fetch.sops import FLAT_FORMS, decrypted
from moorage.sources.fetch.sops_stand_ins import missing_key, stand_in_text, with_stand_ins
from moorage.sources.render.kustomization_files import KustomizationFiles
from moorage.sources.repositories.flux.artifact import Artifact
from moorage.sources.repositories.flux.specs import KUSTOMIZE_GROUP
from moorage.sources.repositories.translator import Reading
from moorage.sources.yaml.reader import decode, read_documents
from moorage.sources.yaml.writer import to_yaml

_SIGNS = {
    "dotenv": rb"(?m)^sops_mac=ENC\[",
    "ini": rb"(?m)^\[sops\]",
    "json": rb'"mac": ?"ENC\[',
    "yaml": rb"mac: ENC\[",
}
_FORMS = {"yaml": "yaml", "yml": "yaml", "json": "json", "dockerconfigjson": "json", "env": "dotenv", "ini": "ini"}


def decrypt_files(files: KustomizationFiles, source: Artifact, reading: Reading) -> None:
    """Decrypts the files that Flux does before a build: those of `secretGenerator` and of `patches`."""
    for file, content in files.kustomizations.items():
        for path in {Path(os.path.normpath(file.parent / each)) for each in _decrypted_paths(content)}:
            if form := _form_of(files.files.get(path, b"")):
                files.files[path] = _plain(files.files[path], form, source.name(path), reading)


def decrypt_object(definition: Definition, reading: Reading) -> Definition:
    body = definition.body
    if definition.annotations.get(f"{KUSTOMIZE_GROUP}/decrypt") == "disabled" or is_decrypted_in_cluster(body):
        return definition
    if is_encrypted(definition):
        plain = _plain(msgspec.json.encode(body), "json", definition.origin.file, reading)
        return checked(msgspec.json.decode(plain), definition.origin)
    if definition.ref.group_kind != kinds.SECRET or not (data := mapping_at(body, "data")):
        return definition
    return definition.with_body(body | {"data": {key: _entry(key, data[key], definition, reading) for key in data}})


def is_encrypted(definition: Definition) -> bool:
    return bool(dig(definition.body, "sops", "mac"))


def _decrypted_paths(kustomization: Json) -> Iterator[str]:
    for generator in mappings_at(kustomization, "secretGenerator"):
        yield from (each.split("=", 1)[-1] for each in strings_at(generator, "files"))
        yield from strings_at(generator, "envs")
    yield from (str(patch["path"]) for patch in mappings_at(kustomization, "patches") if "path" in patch)


def _entry(key: str, value: Any, secret: Definition, reading: Reading) -> Any:
    """A Secret's value may be a whole encrypted file."""
    try:
        data = base64.b64decode(value)
    except (TypeError, ValueError):
        return value
    if not (form := _form_of(data)):
        return value
    if _FORMS.get(key.rpartition(".")[2], "json") != form:
        raise InputError(f"{secret!r}: {key} holds encrypted {form}, and moorage does not convert that to another form")
    return base64.b64encode(_plain(data, form, key, reading)).decode()


def _form_of(data: bytes) -> str:
    return next((form for form, sign in _SIGNS.items() if MARK in data and re.search(sign, data)), "")


def _plain(data: bytes, form: str, name: str, reading: Reading) -> bytes:
    try:
        plain = reading.fetcher.once(("sops", name, data), lambda: decrypted(data, name, reading.sources(())))
    except InputError as error:
        if not (cause := missing_key(str(error))):
            raise
        reading.lack_key(f"cannot decrypt {name}, since {cause}")
        return _with_stand_ins(data, form, name)
    if not plain:
        return data
    reading.hide(each.text for each in plain.values)
    return plain.data


def _with_stand_ins(data: bytes, form: str, name: str) -> bytes:
    """The file keeps its form, since kustomize has yet to read it."""
    text = decode(data, name)
    if form in FLAT_FORMS:
        settings = re.sub(r"(?m)^(sops_|[#;]).*\n?|(?s:^\[sops\].*)", "", text)
        return ENCRYPTED_VALUE.sub(lambda found: stand_in_text(found[0]), settings).encode()
    bodies = (each.value for each in read_documents(text, name) if isinstance(each.value, dict))
    documents = [with_stand_ins({key: body[key] for key in body if key != "sops"}) for body in bodies]
    if form == "yaml" or not documents:
        return to_yaml(documents).encode()
    if list(documents[0]) == ["data"] and not name.endswith(".json"):  # a file that was encrypted in one piece
        return str(documents[0]["data"]).encode()
    return msgspec.json.encode(documents[0])
