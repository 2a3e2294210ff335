"""From a reference to one of Flux's sources to its files."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import msgspec

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Ref, blaming, dig, mappings_at
from moorage.sources.fetch.artifact import files_in
from moorage.sources.fetch.remote import Fetched, RemoteArtifact
from moorage.sources.files import Tree
from moorage.sources.repositories.flux import specs
from moorage.sources.repositories.flux.artifact import Artifact, written
from moorage.sources.repositories.flux.generator import Copied, Copying
from moorage.sources.repositories.flux.inputs import missing, note_stand_ins
from moorage.sources.repositories.flux.specs import spec_of
from moorage.sources.repositories.translator import Files, Reading
from moorage.sources.repositories.worktree import ignored_by_git


@dataclass(frozen=True)
class SourceReader:
    """`root` is the source of the cluster's folder, which is the working tree whatever defines it."""

    reading: Reading
    root: Ref | None
    _within: tuple[Ref, ...] = ()

    def definition(self, ref: Ref) -> Definition:
        if not (found := self.reading.inputs.find(ref)):
            raise missing(ref, self.reading)
        note_stand_ins(found, self.reading)
        self.note_verification(found, "spec", "verify")
        return found

    def note_verification(self, definition: Definition, *path: str) -> None:
        if dig(definition.body, *path):
            self.reading.skip_verification(definition)

    def artifact(self, ref: Ref) -> Artifact:
        if ref in self._within:
            raise InputError(f"the sources form a cycle: {' → '.join(each.name for each in (*self._within, ref))}")
        inner = replace(self, _within=(*self._within, ref))
        if ref == self.root:
            return inner._root(ref)
        if ref.kind == "ExternalArtifact":
            return inner._generated(ref)
        with blaming(repr(definition := self.definition(ref))):
            if ref.kind == "GitRepository":
                spec = spec_of(definition, specs.GitRepository)
                return inner._git(ref, spec, self.reading.git(spec.url, *git_ref(spec.ref)))
            if ref.kind == "OCIRepository":
                return self._oci(spec_of(definition, specs.OciRepository))
            raise InputError(f"moorage does not read files from a {ref.kind}")

    def layer(self, spec: specs.OciRepository) -> Fetched:
        ref = spec.ref
        semver = "" if ref.digest else ref.semver
        remote = RemoteArtifact(
            spec.url,
            ref.digest or semver or ref.tag,
            is_range=bool(semver),
            tag_filter=ref.semver_filter,
            media_type=spec.layer_selector.media_type,
            plain_http=spec.insecure,
        )
        return self.reading.fetcher.get(remote, self.reading.lock)

    def _root(self, ref: Ref) -> Artifact:
        here = Files(self.reading.work_tree.tree, self.reading.work_tree.commit)
        if definition := self.reading.inputs.find(ref):
            self.note_verification(definition, "spec", "verify")
        if definition and ref.kind == "GitRepository":
            with blaming(repr(definition)):
                return self._git(ref, spec_of(definition, specs.GitRepository), here)
        return self._git(ref, specs.GitRepository(url=""), here)

    def _git(self, ref: Ref, spec: specs.GitRepository, files: Files) -> Artifact:
        once = self.reading.fetcher.once
        own = once(("git artifact", files, msgspec.json.encode(spec)), partial(self._checked_out, spec, files))
        if not spec.include:
            return own
        included = [self.artifact(ref._replace(name=each.repository.name)) for each in spec.include]
        return once(("including", own, *included), partial(self._including, ref, spec, own, included))

    def _checked_out(self, spec: specs.GitRepository, files: Files) -> Artifact:
        absent = set(map(files.tree.path, ignored_by_git(files.top)))
        if not spec.recurse_submodules:
            absent.update(files.tree.submodules())
        only = [files.top / posixpath.normpath(each) for each in spec.sparse_checkout]
        return Artifact(files.tree, files.commit, files.commit, spec.ignore, frozenset(absent), only)

    def _including(self, ref: Ref, spec: specs.GitRepository, own: Artifact, included: Sequence[Artifact]) -> Artifact:
        files = _copies(own, own.top, "")
        for each, other in zip(spec.include, included, strict=True):
            if not other.has(start := other.path(each.from_path)):
                raise InputError(f"the included {each.repository.name} has no {each.from_path}")
            to = own.path(each.to_path or each.repository.name).relative_to(own.top).as_posix()
            files |= _copies(other, start, to)
        return replace(self._stored(files, ref), commit=own.commit, revision=own.revision, ignore=spec.ignore)

    def _oci(self, spec: specs.OciRepository) -> Artifact:
        fetched, fetcher = self.layer(spec), self.reading.fetcher
        name, ignore = fetched.pin.source, spec.ignore if spec.layer_selector.operation == "extract" else None
        if not fetched.data:  # a mirror's folder stands for the layer
            return Artifact(Tree(fetched.folder, is_confined=True, repository=name), ignore=ignore)
        tree = fetcher.once(("layer", name, fetched.data), lambda: written(files_in(fetched.data, name), name, fetcher))
        return Artifact(tree, revision=digest_in(fetched), ignore=ignore)

    def _generated(self, ref: Ref) -> Artifact:
        for definition in self.reading.inputs.all_of(specs.ARTIFACT_GENERATOR, ref.namespace):
            # A name with a placeholder may stand for this one. Reading the spec then says what is not implemented.
            names = (str(each.get("name")) for each in mappings_at(definition.body, "spec", "artifacts"))
            if any(fnmatchcase(ref.name, re.sub(r"\{.*?\}", "*", name)) for name in names):
                with blaming(repr(definition)):
                    return self._generate(ref, spec_of(definition, specs.ArtifactGenerator))
        raise InputError(f"no ArtifactGenerator of the repository builds {ref}; give one with --given")

    def _generate(self, ref: Ref, spec: specs.ArtifactGenerator) -> Artifact:
        aliases = {each.alias: each.seen_from(ref) for each in spec.sources}
        if not (wanted := next((each for each in spec.artifacts if each.name == ref.name), None)):
            raise InputError(f"it builds no artifact {ref.name}")
        used = {*(step.source.partition("/")[0] for step in wanted.copy), *filter(None, [wanted.revision])}
        if unknown := sorted(each for each in used if each.removeprefix("@") not in aliases):
            raise InputError(f"it has no source with the alias {unknown[0]}")
        sources = {alias: self.artifact(source) for alias, source in aliases.items() if f"@{alias}" in used}

        def generate() -> Artifact:
            files: dict[str, Copied] = {}
            for step in wanted.copy:
                Copying(step, sources.__getitem__, files).run()
            revision = sources[wanted.revision[1:]].revision if wanted.revision[1:] in sources else ""
            commit = next((each.commit for each in sources.values() if each.commit), "")
            return replace(self._stored(files, ref), commit=commit, revision=revision)

        return self.reading.fetcher.once(("generated", msgspec.json.encode(wanted), *sources.values()), generate)

    def _stored(self, files: dict[str, Copied], ref: Ref) -> Artifact:
        tree = written(((path, each.data) for path, each in files.items()), ref.name, self.reading.fetcher)
        return Artifact(tree, names={tree.path(path): each.name for path, each in files.items()})


def git_ref(ref: specs.GitRef) -> tuple[str, bool]:
    """The ref that Flux checks out, and whether that is a range of versions."""
    if ref.semver and not (ref.commit or ref.name):
        return ref.semver, True
    return ref.commit or ref.name or (f"refs/tags/{ref.tag}" if ref.tag else ref.branch), False


def digest_in(layer: Fetched) -> str:
    """The hexadecimal digest of the artifact's manifest, or nothing if a mirror's folder stands for it."""
    return (layer.version or layer.pin.version).partition("sha256:")[2]


def _copies(source: Artifact, start: Path, to: str) -> dict[str, Copied]:
    files = source.files(start) if start.is_dir() else [start]
    return {
        posixpath.normpath(posixpath.join(to, each.relative_to(start))): Copied(
            source.tree.read(each), source.name(each)
        )
        for each in files
    }
