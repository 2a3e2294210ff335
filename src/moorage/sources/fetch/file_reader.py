"""Reading the manifests and values files of one release: from disk, a URL or standard input, and decrypted."""

import os
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Origin
from moorage.manifest.derived import is_within
from moorage.manifest.shape import as_json
from moorage.messages import Message
from moorage.sources.ciphertext import MARK
from moorage.sources.fetch.fetcher import Fetcher
from moorage.sources.fetch.layers import Layer, origin_in_values_file, stacked
from moorage.sources.fetch.locate import (
    fetch,
    refuse_sparse_checkout,
)
from moorage.sources.fetch.remote import RemoteFile
from moorage.sources.fetch.snapshot import (
    File,
)
from moorage.sources.fetch.sops import decrypted, is_encrypted, secrets_in
from moorage.sources.fetch.sops_stand_ins import Encrypted, missing_key, stand_in_file
from moorage.sources.fetch.substitute import Substitution
from moorage.sources.files import Tree, read_stream, refuse_lfs_pointer
from moorage.sources.limits import Budget
from moorage.sources.project.sources import (
    InlineValues,
    OptionalFile,
    SecretValue,
    Setter,
    Sources,
    Values,
    is_remote,
)
from moorage.sources.project.values_from import Referenced, ValuesFrom
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import decode

STDIN = "<stdin>"


class FileReader:
    """Reads one release's files. It counts their bytes, and collects the values that it decrypts."""

    def __init__(self, sources: Sources, fetcher: Fetcher) -> None:
        self._sources, self._fetcher, self._tree = sources, fetcher, fetcher.tree_of(sources.root)
        self.budget = Budget()
        self.decrypted = set(sources.translated.decrypted if sources.translated else ())
        self.warnings: list[Message] = []
        self.unread: dict[ValuesFrom, None] = {}
        self._ciphertexts: dict[str, bytes] = {}  # each encrypted file as it is stored, for its lines
        self.encrypted: dict[str, Encrypted] = {}
        self.secrets: dict[bytes, frozenset[SecretValue]] = {}

    def layers(self, given: Sequence[Values]) -> list[Layer]:
        layers = stacked(list(filter(None, map(self._values, given))), self.warnings.append)
        for each in layers:
            self.decrypted.update(secret.text for secret in each.secrets if not self._is_secret(secret))
            self._note(each.file.data, each.secrets)
        return layers

    def _values(self, given: Values) -> Layer | Referenced | None:
        """Reads one source of values, unless it is optional and absent."""
        match given:
            case Referenced():
                return given
            case ValuesFrom():
                return self._stand_in(given)
            case Mapping():
                values = as_json(given, Origin("values"))
                secrets = frozenset(filter(self._is_secret, secrets_in(values)))
                origin_of = given.origin_of if isinstance(given, InlineValues) else lambda _: Setter("values")
                return Layer.of(values, origin_of, secrets)
            case OptionalFile():
                path = self._tree.path(given.path)
                with self._sources.blaming(path):
                    is_present = self._fetcher.once(("exists", path, self._tree), lambda: _is_present(path, self._tree))
                return self._values(given.path) if is_present else None
        file = self.filled(self.named(given))
        origin_of = partial(origin_in_values_file, file, self._ciphertexts.get(file.name))
        return Layer(file, origin_of, self.secrets.get(file.data, frozenset()))

    def _stand_in(self, entry: ValuesFrom) -> Referenced | None:
        """A chart gets a word in place of a required `targetPath` that is not read, and nothing for other entries."""
        self.unread[entry] = None
        name = f"{entry.named.key} of {entry.ref('')}"
        has_stand_in = entry.field and not entry.optional
        text = f"{name} is not read, so the charts get {'a stand-in for it' if has_stand_in else 'none of its values'}"
        self.warnings.append(Message(text, "values-unread", object=str(entry.ref(""))))
        word = f"unread-{entry.named.name}-{entry.named.key}"
        return Referenced(name, is_secret=False, field=entry.field, text=word) if has_stand_in else None

    def filled(self, file: File) -> File:
        """Fills in the release's variables, if it asks for that. A decrypted value stays as it is."""
        variables = self._sources.substitute
        if variables is None or b"$" not in file.data:
            return file
        secrets = self.secrets.get(file.data, frozenset())
        name = file.name if file.lines is None else f"{file.name}, as decrypted"
        substitution = Substitution(variables, self._sources.written.unavailable, self.budget)
        data = substitution.in_text(decode(file.data, file.name), name, {each.text for each in secrets}).encode()
        self._note(data, secrets)
        return msgspec.structs.replace(file, data=data)

    def named(self, given: str | Path) -> File:
        """Reads a file for a chart. Its path is the user's own, also for a chart in a git repository."""
        if given != "-" and not is_remote(given):
            return self.local(self._tree.path(given), self._tree)
        if not self._sources.may_fetch or (self._tree.is_confined and given == "-"):
            raise InputError("values come from a URL or standard input, and a confined source may fetch nothing")
        if given != "-":
            return self.download(str(given))
        if "-" in self._sources.paths:
            raise InputError("standard input cannot hold both objects and values; put one of them in a file")
        return self.stdin()

    def local(self, path: Path, tree: Tree) -> File:
        with self._sources.blaming(path):
            data = self._fetcher.once(("file", path, tree), lambda: tree.read(path))
        return self._decrypted(tree.name(path), data, is_own=not tree.repository)

    def stdin(self) -> File:
        data = self._fetcher.once(STDIN, lambda: read_stream(sys.stdin.buffer, STDIN))
        return self._decrypted(STDIN, data, is_own=True)

    def download(self, url: str) -> File:
        data = fetch(RemoteFile(url), self._sources, self._fetcher).data
        refuse_lfs_pointer(data, public_name(url))
        return self._decrypted(public_name(url), data, is_own=False)

    def _decrypted(self, name: str, data: bytes, *, is_own: bool) -> File:
        self.budget.count_bytes(len(data), name)
        if MARK not in data:
            return File(name, data, is_own=is_own)
        self._ciphertexts[name] = data
        if self._fetcher.policy.is_comparison:
            return self._with_stand_ins(name, data, "") if is_encrypted(data) else File(name, data, is_own=is_own)
        try:  # a key service is asked once for all releases and clusters
            plain = self._fetcher.once(("sops", name, data), lambda: decrypted(data, name, self._sources))
        except InputError as error:
            if self._fetcher.policy.needs_keys or not (cause := missing_key(str(error))):
                raise
            return self._with_stand_ins(name, data, cause)
        if not plain:
            return File(name, data, is_own=is_own)
        self.decrypted.update(each.text for each in plain.values)
        self._note(plain.data, plain.values)
        return File(name, plain.data, plain.lines)

    def _with_stand_ins(self, name: str, data: bytes, cause: str) -> File:
        found = stand_in_file(data, name)
        self.encrypted[name] = found.encrypted._replace(cause=cause)
        return File(name, found.data, found.lines)

    def _is_secret(self, value: SecretValue) -> bool:
        """Whether the value holds a secret. A repository may have substituted one into a longer value."""
        translated = self._sources.translated
        return translated is not None and any(is_within(each, value.text) for each in translated.decrypted)

    def _note(self, data: bytes, values: frozenset[SecretValue]) -> None:
        if values:
            self.secrets[data] = values.union(self.secrets.get(data, ()))


def _is_present(path: Path, tree: Tree) -> bool:
    """Whether an optional file exists. A broken link counts, and a checkout that lacks the file is refused."""
    if os.path.lexists(tree.allowed(path)):
        return True
    tree.check_absent(path)
    if not tree.top:
        refuse_sparse_checkout(path)
    return False
