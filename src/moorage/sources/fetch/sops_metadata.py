"""An untrusted encrypted file, with only the recipients whose keys lie on this machine.

The file names its own key services, and sops would call any of them: at any address, as this machine's cloud identity.
The metadata is no part of the MAC, so it can be written anew.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

from moorage.errors import InputError
from moorage.manifest.definition import Json, dig, mappings_at
from moorage.sources.yaml.reader import read_documents

Kinds = Mapping[str, tuple[str, ...]]  # of recipients, each with its fields

AGE: Kinds = {"age": ("recipient", "enc")}
AGE_AND_PGP: Kinds = {**AGE, "pgp": ("fp", "created_at", "enc")}


def with_recipients(kinds: Kinds, text: str, form: str, name: str) -> str:
    if form in ("dotenv", "ini"):  # every key service is a list there
        fields = "|".join(rf"{kind}__list_\d+__map_{field}" for kind in kinds for field in kinds[kind])
        kept = re.compile(rf"(sops_)?(key_groups__list_\d+__map_)?({fields}) *=")
        return "\n".join(line for line in text.split("\n") if "__list_" not in line or kept.match(line))
    try:
        return _yaml(text.lstrip("\ufeff"), name, kinds) if form == "yaml" else _json(text, kinds)
    except (ValueError, yaml.YAMLError):
        raise InputError(f"cannot decrypt {name}: it is not laid out as sops writes a file") from None


def _json(text: str, kinds: Kinds) -> str:
    document = json.loads(text)
    data = {key: value for key, value in document.items() if key.casefold() != "sops"}  # Go ignores the case of keys
    return json.dumps(data | {"sops": _metadata(document.get("sops"), kinds)})


def _yaml(text: str, name: str, kinds: Kinds) -> str:
    """The rest stays as it is written, since comments are encrypted too."""
    metadata = json.dumps(_metadata(dig(read_documents(text, name)[0].value, "sops"), kinds))
    for document in reversed(list(yaml.compose_all(text, yaml.CBaseLoader))):
        if not isinstance(document, yaml.MappingNode):
            raise ValueError
        for key, value in reversed(document.value):
            if key.tag != "tag:yaml.org,2002:str" or key.value == "<<":  # either could bring other metadata
                raise ValueError
            if key.value.casefold() == "sops":
                if value.start_mark.index < key.end_mark.index:  # an alias
                    raise ValueError
                text = f"{text[: key.start_mark.index]}sops: {metadata}\n{text[value.end_mark.index :]}"
    return text


def _metadata(given: Any, kinds: Kinds) -> Json:
    if not isinstance(given, dict):
        raise ValueError
    settings = {key: value for key, value in given.items() if not (isinstance(value, dict | list) or "__" in key)}
    groups = [_recipients(group, kinds) for group in mappings_at(given, "key_groups")]
    return settings | ({"key_groups": groups} if groups else _recipients(given, kinds))


def _recipients(group: Json, kinds: Kinds) -> Json:
    return {
        kind: [{field: str(each.get(field)) for field in fields} for each in mappings_at(group, kind)]
        for kind, fields in kinds.items()
    }
