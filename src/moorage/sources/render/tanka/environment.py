"""A Tanka environment: its settings, from `spec.json` or inline, and its objects."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from moorage.errors import InputError, did_you_mean
from moorage.manifest.chart import Chart
from moorage.manifest.definition import Definition, GroupKind, Json, Origin, dig, mapping_at
from moorage.manifest.scope import is_namespaced_offline, placed
from moorage.manifest.shape import objects_in, type_name
from moorage.sources.fetch.locate import TANKA_ROOTS
from moorage.sources.files import Tree
from moorage.sources.process import Runner
from moorage.sources.project.sources import Sources
from moorage.sources.render.tanka.jsonnet import ENVIRONMENT, Program, evaluate
from moorage.sources.yaml.reader import read_documents

# Jsonnet is lazy, so listing the environments evaluates nobody's objects.
_INLINE = """
local find(value) =
  if std.isArray(value) then std.flatMap(find, value)
  else if !std.isObject(value) then []
  else if !std.objectHas(value, 'apiVersion') || !std.objectHas(value, 'kind') then find(std.objectValues(value))
  else if value.kind == 'Environment' && std.startsWith(value.apiVersion, 'tanka.dev/') then [value]
  else if value.kind == 'List' then find(std.get(value, 'items'))
  else [];
local environments = find(main);
""".replace("\n", " ")
_LIST = _INLINE + "[{ metadata: std.get(each, 'metadata'), spec: std.get(each, 'spec') } for each in environments]"
_NO_ENVIRONMENT = "error 'tk.env exists only beside a spec.json'"


class _Defaults(msgspec.Struct, frozen=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class Spec(msgspec.Struct, frozen=True, rename="camel"):
    namespace: str = "default"
    api_server: str = ""
    context_names: tuple[str, ...] = ()
    resource_defaults: _Defaults = _Defaults()


@dataclass(frozen=True)
class Environment:
    name: str
    """Its entry point, for messages."""
    spec: Spec
    objects: Program


def render_environment(environment: Environment, runner: Runner, shifts: int) -> tuple[list[Definition], list[Chart]]:
    """Returns the environment's objects, and the charts that it rendered."""
    value, charts = evaluate(environment.objects, runner, shifts)
    found = list(_objects(value, environment.name, ""))
    is_namespaced = is_namespaced_offline(found)
    return [_with_defaults(each, environment.spec, is_namespaced) for each in found], charts


def open_environment(entry: Path, sources: Sources, runner: Runner) -> Environment:
    tree = runner.tree
    name = tree.name(entry)
    spec_file = entry.with_name("spec.json")
    entry = Path(os.path.abspath(tree.allowed(entry)))  # noqa: PTH100 (imports start beside a link, not its target)
    base, root = entry.parent, _root(entry.parent, tree)
    program = Program(
        expression="main",
        entry=str(entry),
        import_paths=[str(path) for path in (base, root / "lib", base / "vendor", root / "vendor")],
        ext_str=dict(sources.ext_str),
        ext_code={**sources.ext_code, ENVIRONMENT: _NO_ENVIRONMENT},
        tla_str=dict(sources.tla_str),
        tla_code=dict(sources.tla_code),
    )
    if not os.path.lexists(spec_file):
        return _inline(name, program, sources.environment, runner)
    documents = read_documents(tree.text(spec_file), tree.name(spec_file), runner.budget)
    if len(documents) != 1 or not isinstance(written := documents[0].value, dict):
        raise InputError(f"{tree.name(spec_file)}: expected one Environment object")
    place = {"name": base.relative_to(root).as_posix(), "namespace": entry.relative_to(root).as_posix()}
    shown: Json = written | {
        "metadata": {"labels": {}} | mapping_at(written, "metadata") | place,
        "spec": {"namespace": "default"} | mapping_at(written, "spec"),
    }
    program = replace(program, ext_code=program.ext_code | {ENVIRONMENT: json.dumps(shown, ensure_ascii=False)})
    return Environment(name, _spec(written, tree.name(spec_file)), program)


def _root(base: Path, tree: Tree) -> Path:
    above = [folder for folder in (base, *base.parents) if tree.allows(folder)]
    return next((folder for marker in TANKA_ROOTS for folder in above if (folder / marker).exists()), base)


def _inline(name: str, program: Program, wanted: str | None, runner: Runner) -> Environment:
    """Output that holds no Environment is taken as plain objects."""
    listed, _ = evaluate(replace(program, expression=_LIST), runner)
    if not listed and not wanted:
        return Environment(name, Spec(namespace=""), program)
    names = [str(dig(each, "metadata", "name")) for each in listed]
    # Tanka, too, takes part of a name where no name is equal.
    equal = [index for index, each in enumerate(names) if each == wanted]
    chosen = equal or [index for index, each in enumerate(names) if (wanted or "") in each]
    if not chosen:
        hint = did_you_mean(wanted or "", names) or f"; it has {', '.join(names) or 'none'}"
        raise InputError(f"{name} has no environment {wanted!r}{hint}")
    if len(chosen) > 1:
        choices = ", ".join(names[index] for index in chosen)
        raise InputError(f"{name} has several environments; choose one with --environment: {choices}")
    objects = replace(program, expression=f"{_INLINE} std.get(environments[{chosen[0]}], 'data')")
    return Environment(name, _spec(listed[chosen[0]], name), objects)


def _spec(environment: Json, name: str) -> Spec:
    given = {key: value for key, value in mapping_at(environment, "spec").items() if value is not None}
    try:
        return msgspec.convert(given, Spec)
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: {error}".replace("`$.", "`spec.")) from None


def _objects(value: Any, name: str, path: str) -> Iterator[Definition]:
    """The objects at any depth. Jsonnet's output has no lines, so an origin holds the path in it."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(item, name, f"{path}[{index}]")
    elif isinstance(value, dict):
        fields = {key: item for key, item in value.items() if key != "__ksonnet"}
        if any(isinstance(fields.get(key), str) for key in ("apiVersion", "kind")):  # else a stray value anyway
            yield from objects_in(fields, Origin(f"{name} at {path}" if path else name))
        else:
            for key, item in fields.items():
                yield from _objects(item, name, f"{path}.{key}")
    elif value is not None:
        raise InputError(f"{name}: {path or 'the output'} is {type_name(value)}, outside any Kubernetes object")


def _with_defaults(definition: Definition, spec: Spec, is_namespaced: Callable[[GroupKind], bool]) -> Definition:
    namespace = "" if definition.annotations.get("tanka.dev/namespaced") == "false" else spec.namespace
    defaults = {"labels": spec.resource_defaults.labels, "annotations": spec.resource_defaults.annotations}
    fields = {key: pairs | mapping_at(definition.body, "metadata", key) for key, pairs in defaults.items() if pairs}
    return placed(definition.with_metadata(**fields), namespace, is_namespaced)
