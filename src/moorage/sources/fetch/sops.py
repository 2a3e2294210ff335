"""SOPS-encrypted files, decrypted in memory by the real `sops`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from moorage.errors import InputError
from moorage.manifest.definition import dig
from moorage.sources.ciphertext import is_decrypted_in_cluster
from moorage.sources.fetch.sops_metadata import AGE, AGE_AND_PGP, with_recipients
from moorage.sources.files import Tree
from moorage.sources.process import Runner, find
from moorage.sources.project.sources import SecretValue, Sources
from moorage.sources.yaml.events import Document
from moorage.sources.yaml.reader import decode, read_documents, split

FLAT_FORMS = {"dotenv": re.compile(r"(?m)^sops_mac=ENC\["), "ini": re.compile(r"(?m)^\[sops\]\r?$")}
SETTING = re.compile(r"(?m)^([^\s=#;][^=\n]*?) *= *(.*)$")
_IDENTITY = (("apiVersion",), ("kind",), ("type",), ("metadata", "name"), ("metadata", "namespace"))
_SHORTEST_NUMBER = 4  # digits: a PIN has them, and a count of replicas does not


class Plain(NamedTuple):
    data: bytes
    values: frozenset[SecretValue]  # those that were encrypted
    lines: tuple[int, ...] = ()  # where each document starts in the encrypted file


def decrypted(data: bytes, name: str, sources: Sources) -> Plain | None:
    """Returns None if nothing is to be decrypted. A stream may join several files, and some may be plain."""
    text = data.decode(errors="replace")
    if form := next((form for form, sign in FLAT_FORMS.items() if sign.search(text)), None):
        plain, keys = (
            _sops(text, form, name, sources),
            {key for key, value in SETTING.findall(text) if is_hidden(value)},
        )
        settings = SETTING.findall(plain.decode(errors="replace"))
        return Plain(plain, frozenset(_worth_hiding((key, value) for key, value in settings if key in keys)))
    parts = [_Part(part, line, _documents(part)) for part, line in split(text)]
    if not any(part.mac for part in parts):
        return None
    files = [list(file) for _, file in groupby((part for part in parts if part.documents), lambda part: part.mac)]
    if any(each.value is None for part in parts for each in part.documents):
        read_documents(text, name)  # which names the broken line
    plains = [_file(file, name, sources) for file in files]
    values = frozenset(value for each in plains for value in each.values)
    return Plain(b"\n---\n".join(each.data for each in plains), values, sum((each.lines for each in plains), ()))


class _Part(NamedTuple):
    """The text between two `---` lines."""

    text: str
    line: int
    documents: list[Document]

    @property
    def mac(self) -> Any:
        """The MAC is the same in all documents of one encrypted file. A part that is not to be decrypted has none."""
        mac = dig(self.documents[0].value, "sops", "mac") if self.documents else None
        return mac if is_hidden(mac) and not is_decrypted_in_cluster(self.documents[0].value) else None


def _documents(text: str) -> list[Document]:
    """Text that is not YAML counts as one document without a value, since --set-file takes any file."""
    try:
        return read_documents(text, "")
    except InputError:
        return [Document(None, 1, {})]


def _file(parts: list[_Part], name: str, sources: Sources) -> Plain:
    text = "---\n".join(part.text for part in parts)
    written = [each.value for part in parts for each in part.documents]
    lines = tuple(part.line + each.line - 1 for part in parts for each in part.documents)
    if not parts[0].mac:
        return Plain(text.encode(), frozenset(), lines)
    is_json = text.lstrip().startswith("{")
    if is_json and written[0].keys() == {"data", "sops"} and is_hidden(written[0]["data"]) and name[-5:] != ".json":
        return _whole(_sops(text, "binary", name, sources))
    data = _sops(text, "json" if is_json else "yaml", name, sources)
    plain = [each.value for each in read_documents(decode(data, name), f"{name}, as decrypted")]
    if any(map(is_decrypted_in_cluster, plain)):
        raise InputError(
            f"{name}: a SopsSecret must reach the cluster encrypted, so its kind must stay readable; "
            "encrypt it with `sops --encrypt --encrypted-suffix Templates`"
        )
    values = (value for pair in zip(written, plain, strict=False) for value in _encrypted(*pair))
    return Plain(data, frozenset(_worth_hiding(values)), lines)


def _whole(data: bytes) -> Plain:
    """A file that was encrypted in one piece. Unless it is a manifest, it may also land in one piece."""
    text = data.decode(errors="replace")
    documents = [each.value for each in _documents(text)]
    values = [value for each in documents for value in _encrypted(None, each)]
    if not any(dig(each, "kind") for each in documents):
        values.append(("", text))
    return Plain(data, frozenset(_worth_hiding(values)))


def is_encrypted(data: bytes) -> bool:
    """Whether `decrypted` would need a key."""
    text = data.decode(errors="replace")
    is_flat = any(sign.search(text) for sign in FLAT_FORMS.values())
    return is_flat or any(_Part(part, line, _documents(part)).mac for part, line in split(text))


def _sops(text: str, form: str, name: str, sources: Sources) -> bytes:
    variables, root = {}, sources.root
    flags = ["--ignore-mac"] if sources.translated else []  # kustomize has invalidated the MAC
    if sources.translated and not sources.is_in_operator:
        # The user's own keys serve, but no key service that a pull request names.
        text, root = with_recipients(AGE_AND_PGP, text, form, name), None
    elif root:  # sops is kept from this process's keys, and from every key service
        if not (key := sources.fetcher and sources.fetcher.policy.age_key):
            advice = "; see decryption.secretRef" if sources.is_in_operator else ""
            raise InputError(f"{name} is encrypted by SOPS, and a confined source has no key{advice}")
        text, variables = with_recipients(AGE, text, form, name), {"SOPS_AGE_KEY": key}
    command = [find(name, "sops", package="go-sops"), "--decrypt", f"--input-type={form}", f"--output-type={form}"]
    runner = Runner(Tree.of(root), sources.time_limit)
    try:
        return runner.run([*command, *flags, "/dev/stdin"], what="sops", stdin=text.encode(), variables=variables)
    except InputError as error:
        said = re.sub("[0-9A-F]{64,}", "***", str(error))  # a guess could be checked against a MAC
        raise InputError(f"cannot decrypt {name}: {said}") from None


def secrets_in(value: Any) -> frozenset[SecretValue]:
    """Returns the scalars to hide in a value that is secret as a whole."""
    return frozenset(_worth_hiding(_encrypted(None, value)))


def is_hidden(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("ENC[")


def _encrypted(
    written: Any, plain: Any, key: str = "", public: Sequence[tuple[str, ...]] = ()
) -> Iterator[tuple[str, Any]]:
    """Yields the scalars of `plain` that were encrypted, except those that say which object this is."""
    if isinstance(plain, dict):
        public = _IDENTITY if {"apiVersion", "kind"} <= plain.keys() else public
        for name, value in plain.items():
            if (name,) not in public:
                yield from _encrypted(dig(written, name), value, name, [path[1:] for path in public if path[0] == name])
    elif isinstance(plain, list):
        items = [each for each in written if not _is_comment(each)] if isinstance(written, list) else []
        for index, value in enumerate(plain):
            yield from _encrypted(items[index] if len(items) == len(plain) else None, value, key)
    elif written is None or is_hidden(written):
        yield key, plain


def _is_comment(item: Any) -> bool:
    return is_hidden(item) and item.endswith("type:comment]")


def _worth_hiding(values: Iterable[tuple[str, Any]]) -> Iterator[SecretValue]:
    """Yields the values that are not trivial, since a mask in place of every `true` or `3` would garble all output."""
    for key, value in values:
        is_trivial = isinstance(value, int | float) and len(str(value)) < _SHORTEST_NUMBER
        if value is not None and not is_trivial and str(value).strip().lower() not in ("", "true", "false"):
            yield SecretValue(key, str(value))
