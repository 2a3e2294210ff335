"""A tenant's encrypted file, with only its age recipients.

The file names its own key services, and sops would call any of them: at any address, as this machine's cloud identity.
The metadata is no part of the MAC, so it can be written anew.
"""

import json
import re
from typing import Any

import yaml

from moorage.errors import InputError
from moorage.manifest.definition import Json, dig, mappings_at
from moorage.sources.yaml.reader import read_documents

_FLAT_AGE = re.compile(r"(sops_)?(key_groups__list_\d+__map_)?age__list_\d+__map_(enc|recipient) *=")


def for_age_alone(text: str, form: str, name: str) -> str:
    if form in ("dotenv", "ini"):  # every key service is a list there
        return "\n".join(line for line in text.split("\n") if "__list_" not in line or _FLAT_AGE.match(line))
    try:
        return _yaml(text.lstrip("\ufeff"), name) if form == "yaml" else _json(text)
    except (ValueError, yaml.YAMLError):
        raise InputError(f"cannot decrypt {name}: it is not laid out as sops writes a file") from None


def _json(text: str) -> str:
    document = json.loads(text)
    data = {key: value for key, value in document.items() if key.casefold() != "sops"}  # Go ignores the case of keys
    return json.dumps(data | {"sops": _metadata(document.get("sops"))})


def _yaml(text: str, name: str) -> str:
    """The rest stays as it is written, since comments are encrypted too."""
    metadata = json.dumps(_metadata(dig(read_documents(text, name)[0].value, "sops")))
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


def _metadata(given: Any) -> Json:
    if not isinstance(given, dict):
        raise ValueError
    settings = {key: value for key, value in given.items() if not (isinstance(value, dict | list) or "__" in key)}
    groups = [_age(group) for group in mappings_at(given, "key_groups")]
    return settings | ({"key_groups": groups} if groups else _age(given))


def _age(group: Json) -> Json:
    return {"age": [{key: str(each.get(key)) for key in ("recipient", "enc")} for each in mappings_at(group, "age")]}
