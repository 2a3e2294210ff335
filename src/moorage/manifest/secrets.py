"""Hiding Secrets' values from everything that shows an object."""

from typing import Any

from moorage.manifest import kinds
from moorage.manifest.definition import Json, annotations_of
from moorage.manifest.paths import with_value

MASK = "(hidden)"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# These hold a copy of the whole object as another tool applied it.
_COPIES = (LAST_APPLIED, "kapp.k14s.io/original")


def masked(body: Json) -> Json:
    """A Secret, bare or wrapped, with its keys but not its values. Anything else is returned as it is."""
    api_version = str(body.get("apiVersion"))
    if api_version.startswith(f"{kinds.INSTRUCTIONS}/"):
        secrets = [
            key
            for key, value in body.items()
            if isinstance(value, dict) and "Secret" in (key.title(), value.get("kind"))
        ]
        return _without_copies(body | {key: _hidden(body[key]) for key in secrets}) if secrets else body
    return _hidden(body) if body.get("kind") == "Secret" and "/" not in api_version else body


def _hidden(secret: Json) -> Json:
    """Hides every field but the few harmless ones, since a value may sit under a misspelt key."""
    harmless = ("apiVersion", "kind", "metadata", "type", "immutable")
    return _without_copies({key: value if key in harmless else _keys_of(value) for key, value in secret.items()})


def _keys_of(values: Any) -> Any:
    return dict.fromkeys(values, MASK) if isinstance(values, dict) else MASK


def _without_copies(body: Json) -> Json:
    for key in _COPIES:
        if key in annotations_of(body):
            body = with_value(body, ("metadata", "annotations", key), MASK)
    return body
