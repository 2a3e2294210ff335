"""The chart, values and flags that Argo CD gives to `helm template`."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from moorage.errors import InputError
from moorage.manifest.paths import Field
from moorage.sources.project.sources import ChartSource, InlineValues, Setter, Told, is_remote
from moorage.sources.repositories.argocd.application import Helm, substituted
from moorage.sources.repositories.argocd.files import Files, joined
from moorage.sources.repositories.globs import fixed_folder, matching_files
from moorage.sources.urls import public_name
from moorage.sources.yaml.reader import read_documents
from moorage.sources.yaml.spans import origin_in

Values = str | Mapping[str, Any]  # a URL, or the values themselves


@dataclass(frozen=True)
class ValueFiles:
    """Where the paths of one source's values lead."""

    files: Files
    folder: str
    references: Mapping[str, Callable[[], Files]]  # the other sources, by `$` and their `ref`
    variables: Mapping[str, str]

    def locate(self, written: str) -> tuple[Files, str]:
        first, _, rest = written.partition("/")
        if first in self.references:
            return self.references[first](), joined(".", substituted(rest, self.variables))
        if scheme := re.match(r"([A-Za-z][\w+.-]*):", path := substituted(written, self.variables)):
            raise InputError(f"{public_name(path)} needs Helm's plugin for {scheme[1]}, and moorage runs no plugin")
        return self.files, joined(self.folder, path)


def with_options(chart: ChartSource, options: Helm, paths: ValueFiles, name: str, namespace: str) -> ChartSource:
    """Returns the chart as an Application of this name and destination namespace renders it."""
    if options.version not in ("", "v3"):
        raise InputError(f"helm.version is {options.version}, which Argo CD does not support")
    values = list(_value_files(options, paths))
    if options.values_object is not None:
        values.append(InlineValues(options.values_object, partial(_in_application, "valuesObject")))
    else:
        values += (
            InlineValues(each, partial(_in_application, "values"))
            for each in _mappings_in(options.values, "helm.values")
        )
    typed, strings = (
        {
            p.name: _escaped(substituted(p.value, paths.variables))
            for p in options.parameters
            if p.force_string == wanted
        }
        for wanted in (False, True)
    )
    for each in options.file_parameters:
        files, path = paths.locate(each.path)
        strings[each.name] = re.sub(r"[\\,{]", r"\\\g<0>", files.text(path))
    told = Told(
        options.release_name or name,
        options.namespace or namespace,
        options.kube_version,
        options.api_versions,
        is_templated=True,
        skips_tests=options.skip_tests,
    )
    return replace(
        chart,
        values=values,
        set=[f"{key}={value}" for key, value in typed.items()],
        set_string=[f"{key}={value}" for key, value in strings.items()],
        skip_crds=options.skip_crds,
        told=told,
    )


def _value_files(options: Helm, paths: ValueFiles) -> Iterator[Values]:
    """A file counts once, and one that is named outright keeps that place even if a glob matches it too."""
    places = [
        (None, url) if is_remote(url := substituted(each, paths.variables)) else paths.locate(each)
        for each in options.value_files
    ]
    seen = set()
    for written, (files, path) in zip(options.value_files, places, strict=True):
        if files is None:
            yield path
            continue
        if re.search(r"[*?\[]", path):
            found = matching_files(path, files.below(fixed_folder(path)))
            wanted = [each for each in found if (files, each) not in places]
        else:
            found = wanted = [path] if files.has(path) else []
        if not (found or options.ignore_missing_value_files):
            raise InputError(f"helm.valueFiles names {written}, but there is no file {files.name(path)}")
        for each in wanted:
            if (files, each) not in seen:
                seen.add((files, each))
                yield from _mappings_in(files.text(each), files.name(each))


def _mappings_in(text: str, name: str) -> Iterator[InlineValues]:
    for document in read_documents(text, name):
        if not isinstance(document.value, dict):
            raise InputError(f"{name}:{document.line}: values must be a mapping")
        yield InlineValues(document.value, partial(_in_file, text, name, document.line))


def _in_file(text: str, name: str, line: int, field: Field) -> Setter:
    return Setter(origin_in(text, name, line, field))


def _in_application(key: str, field: Field) -> Setter:
    return Setter(f"helm.{key}", within=("spec", "source", "helm", key, *field))


def _escaped(value: str) -> str:
    """A comma would start Helm's next assignment, except in a list."""
    return value if value.startswith("{") and value.endswith("}") else re.sub(r"(?<!\\),", r"\\,", value)
