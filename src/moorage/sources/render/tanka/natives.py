"""The functions that Tanka offers through `std.native`."""

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import re2  # type: ignore[import-untyped]

from moorage.errors import InputError
from moorage.manifest.definition import Definition, Json, dig
from moorage.sources.project.sources import Target
from moorage.sources.render.reading import Reading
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


def natives(reading: Reading) -> dict[str, tuple[tuple[str, ...], Callable[..., Any]]]:
    """Each function, with the names of its parameters."""
    functions: dict[str, Callable[..., Any]] = {
        "parseJson": lambda json: msgspec.json.decode(json),
        "parseYaml": partial(_parse_yaml, reading),
        "manifestJsonFromJson": lambda json, indent: _indented(json, int(indent)),
        "manifestYamlFromJson": lambda json: document(msgspec.json.decode(json)),
        "escapeStringRegex": lambda str: re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", str),
        "regexMatch": lambda regex, string: _compiled(regex).search(string) is not None,
        "regexSubst": _substitute,
        "sha256": lambda str: hashlib.sha256(str.encode()).hexdigest(),
        "helmTemplate": partial(_helm_template, reading),
        "kustomizeBuild": partial(_kustomize_build, reading),
    }
    return {name: (tuple(inspect.signature(function).parameters), function) for name, function in functions.items()}


def _parse_yaml(reading: Reading, yaml: str) -> list[Any]:
    return [each.value for each in stream_documents(yaml, "parseYaml", reading.budget, words=_WORDS)]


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


def _helm_template(reading: Reading, name: str, chart: str, opts: Json) -> Json:
    from moorage.sources.render.helm.renderer import Renderer, packaged

    options = _options(opts)
    path = _beside_caller(chart, options, reading)
    switches = {
        "--include-crds": options.include_crds,
        "--skip-tests": options.skip_tests,
        "--no-hooks": options.no_hooks,
    }
    target = Target(name, options.namespace, kube_version=options.kube_version, api_versions=options.api_versions)
    reading.values.add(options.values)
    values = [json.dumps(options.values, ensure_ascii=False)]
    flags = [flag for flag, is_on in switches.items() if is_on]
    shown = reading.name(path)
    return _keyed(Renderer(packaged(path, reading, shown), reading, shown, values, flags).render(target), options)


def _kustomize_build(reading: Reading, path: str, opts: Json) -> Json:
    from moorage.sources.render.kustomize import build

    options = _options(opts)
    return _keyed(build(_beside_caller(path, options, reading), reading), options)


def _options(opts: Json) -> _Options:
    given = {key.lower(): value for key, value in opts.items() if value is not None}  # Go ignores the case of keys
    if not given.get("calledfrom"):
        raise InputError("opts.calledFrom is missing; pass std.thisFile")
    return msgspec.convert(given, _Options)


def _beside_caller(relative: str, options: _Options, reading: Reading) -> Path:
    path = reading.allowed(Path(options.called_from).parent / relative)
    if not path.exists():
        raise InputError(f"{reading.name(path)}: no such file or folder")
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
