"""The functions that Tanka offers through `std.native`."""

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import re2  # type: ignore[import-untyped]

from moorage.errors import InputError
from moorage.manifest.chart import Chart
from moorage.manifest.definition import Definition, Json, dig
from moorage.sources.fetch.chart_folder import read_folder
from moorage.sources.fetch.snapshot import ChartFolder, File, HelmChart, StandIns
from moorage.sources.files import Tree
from moorage.sources.process import Runner
from moorage.sources.project.sources import Sources
from moorage.sources.render.facts import Facts
from moorage.sources.render.given import GivenValues
from moorage.sources.render.helm.renderer import Renderer, unpacked
from moorage.sources.render.helm.stand_ins import with_stand_ins
from moorage.sources.render.kustomize import build
from moorage.sources.yaml.reader import stream_documents
from moorage.sources.yaml.writer import document

# Tanka reads YAML 1.2, where these are no booleans.
_WORDS = [case for word in ("y", "n", "yes", "no", "on", "off") for case in (word, word.title(), word.upper())]
_GROUP = re.compile(r"\$(?:\$|\{(\w+)\}|(\w+))", re.ASCII)
_NAME_FORMAT = re.compile(r'\{\{-?\s*print((?:\s+(?:"[^"\\]*"|(?:\.\w+)+))+)\s*(\|\s*snakecase\s*)?-?\}\}')
_DEFAULT_NAME_FORMAT = '{{ print .kind "_" .metadata.name | snakecase }}'


class _Options(msgspec.Struct, rename=lambda name: name.replace("_", "")):
    called_from: str
    name_format: str = ""
    values: dict[str, Any] = {}
    namespace: str = ""
    api_versions: frozenset[str] = frozenset()
    kube_version: str = ""
    include_crds: bool = True
    skip_tests: bool = False
    no_hooks: bool = False


def natives(
    runner: Runner, charts: list[Chart], shifts: int, stand_ins: StandIns | None
) -> dict[str, tuple[tuple[str, ...], Callable[..., Any]]]:
    """Returns each function with the names of its parameters. Each chart that is rendered is added to `charts`."""
    functions: dict[str, Callable[..., Any]] = {
        "parseJson": lambda json: msgspec.json.decode(json),
        "parseYaml": partial(_parse_yaml, runner),
        "manifestJsonFromJson": lambda json, indent: _indented(json, int(indent)),
        "manifestYamlFromJson": lambda json: document(msgspec.json.decode(json)),
        "escapeStringRegex": lambda str: re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", str),
        "regexMatch": lambda regex, string: _compiled(regex).search(string) is not None,
        "regexSubst": _substitute,
        "sha256": lambda str: hashlib.sha256(str.encode()).hexdigest(),
        "helmTemplate": partial(_helm_template, runner, charts, shifts, stand_ins),
        "kustomizeBuild": partial(_kustomize_build, runner),
    }
    return {name: (tuple(inspect.signature(function).parameters), function) for name, function in functions.items()}


def _parse_yaml(runner: Runner, yaml: str) -> list[Any]:
    return [each.value for each in stream_documents(yaml, "parseYaml", runner.budget, words=_WORDS)]


def _indented(text: str, width: int) -> str:
    return re.sub("(?m)^ +", lambda levels: levels[0] * width, msgspec.json.format(text, indent=1)) + "\n"


def _compiled(regex: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(regex, options)


def _substitute(regex: str, src: str, repl: str) -> str:
    """Go's rules: `$1`, `${name}` and `$$`; an unknown group is empty; no empty match right after another."""
    pieces, end = [], None
    for match in _compiled(regex).finditer(src):
        if match.end() != end:
            groups = {str(n): text for n, text in enumerate((match.group(), *match.groups()))} | match.groupdict()
            pieces += [src[end or 0 : match.start()], _GROUP.sub(partial(_group, groups), repl)]
            end = match.end()
    return "".join([*pieces, src[end or 0 :]])


def _group(groups: dict[str, str | None], reference: re.Match[str]) -> str:
    return "$" if reference[0] == "$$" else groups.get(reference[1] or reference[2]) or ""


def _helm_template(
    runner: Runner, charts: list[Chart], shifts: int, stand_ins: StandIns | None, name: str, chart: str, opts: Json
) -> Json:
    options = _options(opts)
    path = _beside_caller(chart, options, runner.tree)
    switches = {
        "--include-crds": options.include_crds,
        "--skip-tests": options.skip_tests,
        "--no-hooks": options.no_hooks,
    }
    tree, given = runner.tree, GivenValues(Sources(()))
    content = ChartFolder(read_folder(path, tree)) if tree.is_folder(path) else tree.read(path)
    values = File("values", json.dumps(options.values, ensure_ascii=False).encode())
    source = HelmChart(tree.name(path), content, (values,), tuple(flag for flag, is_on in switches.items() if is_on))
    hiding = replace(runner, hide=lambda message: runner.hide(given.hidden_in(message)))
    archive = unpacked(content, runner, source.name)
    renderer = Renderer(source, with_stand_ins(archive, source.given, stand_ins), hiding, given)
    facts = Facts(name, options.namespace, options.kube_version, options.api_versions, clock_shifts=shifts)
    rendered = renderer.render(facts, renderer.own_crds(facts))
    charts.append(rendered.chart)
    return _keyed(rendered.objects, options)


def _kustomize_build(runner: Runner, path: str, opts: Json) -> Json:
    options = _options(opts)
    return _keyed(build(_beside_caller(path, options, runner.tree), runner), options)


def _options(opts: Json) -> _Options:
    given = {key.lower(): value for key, value in opts.items() if value is not None}  # Go ignores the case of keys
    if not given.get("calledfrom"):
        raise InputError("opts.calledFrom is missing; pass std.thisFile")
    return msgspec.convert(given, _Options)


def _beside_caller(relative: str, options: _Options, tree: Tree) -> Path:
    path = tree.allowed(Path(options.called_from).parent / relative)
    if not path.exists():
        raise InputError(f"{tree.name(path)}: no such file or folder")
    return path


def _keyed(definitions: Iterable[Definition], options: _Options) -> Json:
    form = _NAME_FORMAT.fullmatch(options.name_format or _DEFAULT_NAME_FORMAT)
    if not form:
        raise InputError(f"opts.nameFormat must have the form of {_DEFAULT_NAME_FORMAT}")
    terms = re.findall(r'"([^"]*)"|\.([\w.]+)', form[1])
    objects = {}
    for definition in definitions:
        key = "".join(str(dig(definition.body, *path.split(".")) or "") if path else text for text, path in terms)
        key = _snake_case(key) if form[2] else key
        if key in objects:
            raise InputError(f"two objects would both be called {key}; tell them apart with opts.nameFormat")
        objects[key] = definition.body
    return objects


def _snake_case(text: str) -> str:
    """As Sprig has it: `APIService_k8s-s3` gives `api_service_k_8s_s3`."""
    text = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[-\s]", "_", text).lower()
    return re.sub(r"(?<![a-z0-9])[a-z]+(?=[0-9]+[a-z])", r"\g<0>_", text)
