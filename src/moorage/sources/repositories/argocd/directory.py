"""The objects of a source that is a plain directory: YAML, JSON and Jsonnet."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence

from moorage.manifest.definition import Definition, Origin, dig
from moorage.manifest.shape import objects_in
from moorage.sources.fetch.snapshot import File
from moorage.sources.process import Runner
from moorage.sources.project.sources import MANIFESTS
from moorage.sources.render.objects import written_objects
from moorage.sources.render.tanka.jsonnet import Program, evaluate
from moorage.sources.repositories.argocd.application import Directory, Jsonnet, JsonnetVariable, substituted
from moorage.sources.repositories.argocd.files import GitFiles, joined
from moorage.sources.repositories.globs import matches_text
from moorage.sources.yaml.events import BrokenYamlError
from moorage.sources.yaml.reader import stream_documents

_SKIP = "+argocd:skip-file-rendering"


def directory_objects(
    files: GitFiles,
    folder: str,
    options: Directory,
    variables: Mapping[str, str],
    runner: Runner,
    *,
    with_jsonnet: bool,
) -> Iterator[Definition]:
    endings = (*MANIFESTS, ".jsonnet") if with_jsonnet else MANIFESTS
    for path in files.below(folder, recurse=options.recurse):
        if not (path.endswith(endings) and _is_chosen(path, folder, options)):
            continue
        text, name = files.text(path), files.name(path)
        runner.budget.count_bytes(len(text), name)
        if _SKIP in text:
            continue
        if path.endswith(".jsonnet"):
            value, _ = evaluate(_program(files, path, folder, options.jsonnet, variables), runner)
            for each in value if isinstance(value, list) else [value]:
                if each is not None:
                    yield from objects_in(each, Origin(name))
        elif path.endswith(".json") or _is_meant_as_objects(text, name, runner):
            yield from written_objects(File(name, text.encode()), runner.budget)


def _is_chosen(path: str, folder: str, options: Directory) -> bool:
    inner = posixpath.relpath(path, folder)
    if options.exclude and matches_text(options.exclude, inner):
        return False
    return not options.include or matches_text(options.include, inner)


def _is_meant_as_objects(text: str, name: str, runner: Runner) -> bool:
    """Argo CD silently skips other YAML, such as a chart's values, even if it is broken."""
    if all(word in text for word in ("apiVersion:", "kind:", "metadata:")):
        return True
    try:
        first = next(stream_documents(text, name, runner.budget), None)
    except BrokenYamlError:
        return False
    return bool(first and dig(first.value, "kind"))


def _program(files: GitFiles, path: str, folder: str, options: Jsonnet, variables: Mapping[str, str]) -> Program:
    def values(given: Sequence[JsonnetVariable], *, code: bool) -> dict[str, str]:
        last = {each.name: each for each in given}
        return {name: substituted(each.value, variables) for name, each in last.items() if each.code == code}

    folders = [folder, *(joined(".", each) for each in options.libs)]
    return Program(
        "main",
        str(files.top / path),
        [str(files.top / each) for each in reversed(folders)],  # Jsonnet searches the last library first
        ext_str=values(options.ext_vars, code=False),
        ext_code=values(options.ext_vars, code=True),
        tla_str=values(options.tlas, code=False),
        tla_code=values(options.tlas, code=True),
    )
