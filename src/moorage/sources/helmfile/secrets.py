"""Which of a helmfile's values may be secret.

`helmfile build` does not say where a value came from, so that is worked out from the files that the helmfile names.
"""

import base64
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from moorage.errors import InputError
from moorage.manifest.definition import Json
from moorage.sources.helmfile.files import ACTION, has_every_secrets_file
from moorage.sources.helmfile.state import Helmfile
from moorage.sources.yaml.reader import read_documents

Keys = tuple[str, ...]

_CREDENTIAL_KEY = re.compile(
    r"passw(or)?d|passphrase|secret|token|credential|stringdata|access.?key|connection.?string|dockerconfig|keystore"
    r"|(pass|pwd?|salt|dsn|cookie|authorization|licen[sc]e)$"
    r"|(account|admin|api|app|auth|client|crypt(ion)?|licen[sc]e|master|private|session|signing|ssh|tls).?keys?$",
    re.IGNORECASE,
)
_ONLY_NAMES_ONE = re.compile(r"existing|pull.?secret|(name|ref|file|path|ttl|endpoint|ur[il])$", re.IGNORECASE)
# A URL with a login, a key, a webhook, a hash of a password, a well-known token, or a credential in a file or command.
_CREDENTIAL_TEXT = re.compile(
    r"://[^/\s]*:[^/\s]*@|PRIVATE KEY|hooks\.slack\.com/|/webhooks?/[\w/-]{20}|\$(2[aby]|apr1|argon2\w*|[56])\$"
    r"|\b(AKIA|gh[opsu]_|github_pat_|glpat-|xox[abp]-|sk[-_]|eyJ|hvs\.|AGE-SECRET-KEY-|Bearer )[\w.-]{12}"
    r"""|(?i:(passw(or)?d|pwd|secret|token|(api|access|secret).?key)["']?[ \t]*[:=][ \t]*\S)"""
    r"|(?<![\w-])--[\w-]*(password|token|secret|api-key)(\s|$)"
)
_RANDOM_TEXT = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w+/=-]{20,}|[0-9a-f]{32,}")
_HASH_KEY = re.compile(r"tag|digest|sha\d*|commit|revision|checksum", re.IGNORECASE)

# The template functions that bring in a value from outside the repository, or make a random one.
_LOOKUP = r"(?<![.$\w])(?:env|requiredEnv|fetchSecretValue|expandSecretRefs|exec|envExec|rand[AB]\w+)\b"
_KEY = re.compile(r"""(?<![\w./-])([\w./-]+)["']?\s*(?::(?=\s|$)|=)""")
_ITEM_NAME = re.compile(r"""\bname:\s*["']?([^\s,"'}]+)""")
_VARIABLE_NAME = re.compile(r'\b(?:env|requiredEnv)\s+"(\w+)"')
# These keys say where a release goes and what it is made of, wherever their values come from.
_PUBLIC_KEYS = ("name", "namespace", "version", "chart", "kubeContext", "installed")
_SHORT = 4  # a shorter secret is found only by its key, since a 1 is also every count of replicas
_LONG = 8  # a shorter secret counts only as a whole word, since it is also a part of many others


class SecretFinder:
    """Recognises what helmfile decrypted or looked up, and whatever looks like a credential."""

    def __init__(self, helmfiles: dict[Helmfile, dict[Path, str]]) -> None:
        """Takes each helmfile with the text of the files that it names."""
        self._keys: set[str] = set()  # those that a template fills from the environment, a command or a secret store
        self._texts: set[str] = set()
        for helmfile, files in helmfiles.items():
            for path, text in files.items():
                self._learn_lookups(text)
                if "ENC[" in text or "secret" in path.name.lower() or path.parent.name == "secrets":
                    self._learn_file(helmfile, text)
        for helmfile in helmfiles:
            self._learn_environment(helmfile)
        self._texts = {text for text in self._texts if len(text) >= _SHORT} - {"true", "false"}
        self._texts |= {base64.b64encode(text.encode(errors="replace")).decode() for text in self._texts}
        forms = [
            re.escape(text) if len(text) >= _LONG else rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"
            for text in self._texts
        ]
        forms += [rf"""\b{re.escape(key)}["']?\s*[:=]""" for key in self._keys]  # in a file that a value holds
        self._known = re.compile("|".join(forms) or "(?!)")

    def is_secret(self, value: Any, keys: Keys = ()) -> bool:
        """Whether any part of the value, which stands under these keys, may be secret."""
        return any(self._looks_secret(text, at) or self._known.search(text) for at, text in _leaves(value, keys))

    def split(self, values: Json, keys: Keys = ()) -> tuple[Json, Json]:
        """The public and the secret part of Helm's values. A list stays whole, because Helm does not merge lists."""
        public: Json = {}
        secret: Json = {}
        for key, value in values.items():
            if not self.is_secret(value, (*keys, key)):
                public[key] = value
            elif not isinstance(value, dict):
                secret[key] = value
            else:
                rest, secret[key] = self.split(value, (*keys, key))
                if rest:
                    public[key] = rest
        return public, secret

    def _looks_secret(self, text: str, keys: Keys) -> bool:
        if any(key in self._keys or (_CREDENTIAL_KEY.search(key) and not _ONLY_NAMES_ONE.search(key)) for key in keys):
            return True
        is_hash = bool(keys and _HASH_KEY.search(keys[-1]))
        return bool(_CREDENTIAL_TEXT.search(text) or (_RANDOM_TEXT.fullmatch(text) and not is_hash))

    def _learn_lookups(self, text: str) -> None:
        """Notes the key on each line that looks something up, and the variables of the environment that it reads."""
        variables = [re.escape(name) + r"\b" for name in re.findall(rf"(\$\w+)\s*:?=[^}}]*{_LOOKUP}", text)]
        lookup = re.compile(rf"\{{\{{[^}}]*(?:{'|'.join([_LOOKUP, *variables])})|ref\+\w+://")
        lines = text.splitlines()
        for number, line in enumerate(lines):
            for found in lookup.finditer(line):
                key = _key_at([*lines[:number], line[: found.start()]])
                if key not in _PUBLIC_KEYS:
                    self._keys.update(filter(None, [key]))
                    self._texts.update(os.environ.get(name, "") for name in _VARIABLE_NAME.findall(line))

    def _learn_file(self, helmfile: Helmfile, text: str) -> None:
        """Notes the values in a file of secrets. SOPS leaves its keys readable, and the build has their values."""
        with suppress(InputError):  # a template is not YAML, and its lookups are known already
            for document in read_documents(text, "a file of secrets"):
                for at, written in _leaves(document.value):
                    if "ENC[" not in text:
                        self._texts.add(written)
                    elif "ENC[" in written:
                        self._texts.update(found for _, found in _leaves(_within(helmfile.state.renderedvalues, at)))

    def _learn_environment(self, helmfile: Helmfile) -> None:
        """Notes the environment's values that look secret, or all of them if a file of its secrets is out of reach."""
        is_blind = not has_every_secrets_file(helmfile)
        leaves = _leaves(helmfile.state.renderedvalues)
        self._texts.update(text for at, text in leaves if is_blind or self._looks_secret(text, at))


def _leaves(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, str]]:
    """Each string and number as text, with the keys above it. The `value` of a named item is under that name too."""
    if isinstance(value, dict):
        for key, item in value.items():
            is_named = key == "value" and isinstance(value.get("name"), str)
            yield from _leaves(item, (*keys, key, value["name"]) if is_named else (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, keys)
    elif value not in (None, "") and not isinstance(value, bool):
        yield keys, str(value)


def _within(value: Any, keys: Keys) -> Any:
    """What is under the keys, or else the first list on the way there."""
    for key in keys:
        if not isinstance(value, dict):
            break
        value = value.get(key)
    return value


def _key_at(lines: list[str]) -> str:
    """The key whose value the text's last line ends in, or nothing. For the key `value`, it is the item's name."""
    indent = len(lines[-1]) - len(lines[-1].lstrip(" -"))
    for number in reversed(range(len(lines))):
        line = ACTION.sub("", lines[number])
        if number < len(lines) - 1 and len(line) - len(line.lstrip(" -")) >= indent:
            continue
        if keys := _KEY.findall(line):
            names = _ITEM_NAME.findall("\n".join(lines[max(number - 1, 0) : number + 1]))
            return str(names[-1] if names and keys[-1] in ("value", "values") else keys[-1])
    return ""


class SecretFiles:
    """The files that hold what may be secret, by their paths from the project's folder."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.texts: dict[str, str] = {}

    def add(self, stem: str, suffix: str, text: str) -> str:
        """Keeps the text under a name of its own, and returns its path."""
        stem = re.sub(r"[^\w.-]+", "-", stem)[:100]
        path, number = f"{self.folder}/{stem}{suffix}", 1
        while path in self.texts:
            number += 1
            path = f"{self.folder}/{stem}-{number}{suffix}"
        self.texts[path] = text
        return path
