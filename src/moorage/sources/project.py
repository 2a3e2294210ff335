"""`moorage.yaml`: what a repository says about its release, so that `moorage apply` needs no arguments."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import msgspec
import yaml
from msgspec import Meta

from moorage.errors import InputError, did_you_mean
from moorage.health.rules import HealthRule, check_expression
from moorage.manifest.definition import Origin
from moorage.sources.locate import PROJECT_FILE, is_remote, is_repository_chart
from moorage.sources.reading import Reading
from moorage.sources.spec import Sources
from moorage.sources.yaml_reader import read_documents

T = TypeVar("T")


class Project(msgspec.Struct, frozen=True, kw_only=True):
    """A release as a `moorage.yaml` describes it. What the file leaves out is None or empty."""

    name: str | None
    sources: Sources
    namespace: str | None
    platform: str | None
    config: dict[str, dict[str, str]]
    ignore_paths: tuple[str, ...]
    health_rules: tuple[HealthRule, ...]


class _File(msgspec.Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """A release for moorage. Paths are relative to this file."""

    name: Annotated[str, Meta(description="The release's name.")] | None = None
    namespace: Annotated[str, Meta(description="Holds the release, and fills in missing namespaces.")] | None = None
    sources: Annotated[list[str], Meta(min_length=1, description="Files, folders, URLs and chart references.")]
    values: Annotated[list[str], Meta(description="Helm values files; later ones win.")] = []
    set: Annotated[list[str], Meta(description="Helm --set expressions, such as image.tag=1.4.")] = []
    chart_version: Annotated[str, Meta(description="The version of charts given by reference.")] | None = None
    environment: Annotated[str, Meta(description="Which inline Tanka environment to take.")] | None = None
    ext_str: Annotated[dict[str, str], Meta(description="Jsonnet external variables, as text.")] = {}
    ext_code: Annotated[dict[str, str], Meta(description="Jsonnet external variables, as code.")] = {}
    tla_str: Annotated[dict[str, str], Meta(description="Jsonnet top-level arguments, as text.")] = {}
    tla_code: Annotated[dict[str, str], Meta(description="Jsonnet top-level arguments, as code.")] = {}
    platform: Annotated[str, Meta(description="auto, none, or a platform's name.")] | None = None
    config: Annotated[dict[str, dict[str, str]], Meta(description="ConfigMap name to key to value.")] = {}
    ignore_paths: Annotated[list[str], Meta(description="Fields left to others, as KIND/NAME:PATH.")] = []
    health_rules: Annotated[list[HealthRule], Meta(description="When objects of a kind are ready, in CEL.")] = []


def json_schema() -> dict[str, Any]:
    schema = msgspec.json.schema(_File)
    top = schema["$defs"].pop(_File.__name__) | {"title": PROJECT_FILE}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "$defs": schema["$defs"]}


def read_project(path: str | Path = PROJECT_FILE) -> Project:
    """The project in this file, or in this folder's `moorage.yaml`. An unknown key is an InputError."""
    path = Path(path, PROJECT_FILE) if Path(path).is_dir() else Path(path)
    text = _Text.of(path)
    file = text.convert(_File, dict, "one mapping, with at least the key sources")
    base = path.parent
    sources = Sources(
        [each if _is_reference(each, base) else base / each for each in file.sources],
        values=[each if is_remote(each) else base / each for each in file.values],
        set=file.set,
        chart_version=file.chart_version,
        environment=file.environment,
        ext_str=file.ext_str,
        ext_code=file.ext_code,
        tla_str=file.tla_str,
        tla_code=file.tla_code,
    )
    return Project(
        name=file.name,
        sources=sources,
        namespace=file.namespace,
        platform=file.platform,
        config=file.config,
        ignore_paths=tuple(file.ignore_paths),
        health_rules=text.checked_rules(file.health_rules, ["healthRules"]),
    )


def _is_reference(source: str, base: Path) -> bool:
    return source == "-" or is_remote(source) or is_repository_chart(source, base)


def read_health_rules(path: str | Path) -> tuple[HealthRule, ...]:
    """The rules in a file that holds a list of them, as under `healthRules` in `moorage.yaml`."""
    file = _Text.of(Path(path))
    return file.checked_rules(file.convert(list[HealthRule], list, "a list of health rules"), [])


@dataclass(frozen=True)
class _Text:
    """A settings file, for errors that name the line."""

    name: str
    text: str

    @classmethod
    def of(cls, path: Path) -> Self:
        return cls(str(path), Reading(Sources([path])).text(path))

    def convert(self, form: type[T], outermost: type, expected: str) -> T:
        values = [document.value for document in read_documents(self.text, self.name)]
        if len(values) != 1 or not isinstance(given := values[0], outermost):
            raise InputError(f"{self.name}: expected {expected}")
        if isinstance(given, dict):
            given = {key: value for key, value in given.items() if value is not None}
        try:
            return msgspec.convert(given, form)
        except msgspec.ValidationError as error:
            raise self.error(*_explained(str(error))) from None

    def checked_rules(self, rules: list[HealthRule], steps: list[str]) -> tuple[HealthRule, ...]:
        for index, rule in enumerate(rules):
            try:
                for expression in filter(None, (rule.in_progress, rule.failed, rule.current)):
                    check_expression(expression)
            except InputError as error:
                raise self.error(str(error), [*steps, str(index)]) from None
        return tuple(rules)

    def error(self, problem: str, steps: list[str]) -> InputError:
        return InputError(f"{Origin(self.name, _line(self.text, steps))}: {problem}")


def _explained(error: str) -> tuple[str, list[str]]:
    """msgspec's message, such as "Expected `str`, got `int` - at `$.set[0]`", as a problem and the steps to it."""
    problem, _, at = error.partition(" - at `$")
    steps = re.findall(r"\w+", at)
    if unknown := re.fullmatch("Object contains unknown field `(.*)`", problem, re.DOTALL):
        known = (HealthRule if steps else _File).__struct_encode_fields__
        return f"unknown key {unknown[1]!r}{did_you_mean(unknown[1], known)}", [*steps, unknown[1]]
    if missing := re.fullmatch("Object missing required field `(.*)`", problem):
        return f"the key {missing[1]} is missing", steps
    advice = "; put the value in quotes" if re.match("Expected `str.*got `(int|float|bool)", problem) else ""
    return f"{at.strip('.`')}: {problem[0].lower()}{problem[1:].replace('`', '')}{advice}", steps


def _line(text: str, steps: list[str]) -> int:
    """The line of the deepest of these keys and indexes that is written out."""
    line = 0
    with suppress(yaml.YAMLError, LookupError):
        node = next(yaml.compose_all(text, yaml.CBaseLoader))
        for step in steps:
            if isinstance(node, yaml.MappingNode):
                start, node = {key.value: (key, value) for key, value in node.value}[step]
            else:
                start = node = node.value[int(step)]
            line = start.start_mark.line + 1
    return line
