"""An ApplicationSet's Go templates, expanded by Helm, which has Go's templates and Sprig.

Helm lacks two of Argo CD's functions and treats a missing key differently, so those words of a template are rewritten.
"""

import base64
import json
import re
import textwrap
import time
from collections.abc import Sequence
from itertools import islice

from moorage.errors import InputError
from moorage.manifest.definition import Json
from moorage.sources.fetch.chart_archive import write_archive
from moorage.sources.files import Tree
from moorage.sources.limits import MAX_RENDERER_MEMORY, too_large
from moorage.sources.process import Runner, scratch_folder
from moorage.sources.render.helm.renderer import run_helm

TIME_LIMIT = 20.0  # for all the templates of one set


class StringMap(dict[str, str]):
    """Go's map[string]string, for which `index` gives a missing key as "", not as "<no value>"."""


_STRING = r"""(?:"(?:[^"\\\n]|\\.)*+"|`[^`]*+`|'(?:[^'\\\n]|\\.)++')"""
_ACTION = re.compile(rf"\{{\{{(?:-\s)?/\*.*?\*/|(?P<action>\{{\{{(?:{_STRING}|(?!\}}\}})[^\"`'{{])*+\}}\}})", re.DOTALL)
_FIELDS = r"(?:\.[^\W\d]\w*)++"
_WORD = re.compile(
    rf"""{_STRING} | \d[\w.]*
    | (?P<open>\()
    | (?P<close>\))(?P<chain>{_FIELDS})?
    | (?P<variable>\$\w*+)?(?P<fields>{_FIELDS})
    | \$\w*
    | (?P<slugify>slugify)\b(?:\s+(?P<length>\d+)(?:\s+(?P<smart>true|false))?)?
    | (?P<function>\w+)""",
    re.VERBOSE,
)
_RENAMED = {"normalize": 'include "normalize"', "fromJson": "mustFromJson"}  # Helm's fromJson reads only mappings
_METHODS = (".Compare", ".Equal", ".GreaterThan", ".LessThan")  # those of Sprig's versions that take an argument
_HELMS_OWN = frozenset(
    {"include", "tpl", "required", "lookup", "getHostByName", "toToml", "fromToml", "mustToToml", "fromJsonArray"}
    | {"toYamlPretty", "mustToYaml"}
)
_HELPERS = """
{{- define "normalize" }}
  {{- regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." }}
{{- end }}

{{- define "slugify" }}
  {{- $name := include "normalize" .name }}
  {{- if not .smart }}{{ $name = trunc .length $name }}{{ end }}
  {{- $name = regexReplaceAll "[-.]+" $name "-" | trimAll "-" }}
  {{- if and .length (gt (len $name) .length) }}
    {{- $name = regexReplaceAll "-[^-]*$" (trunc (add1 .length | int) $name) "" | trunc .length }}
  {{- end }}
  {{- $name }}
{{- end }}

{{- define "missing key" }}
  {{- $value := first . }}
  {{- range $key := rest . }}
    {{- if not (kindIs "map" $value) }}{{ break }}{{ end }}
    {{- $found := false }}
    {{- if typeIs "map[string]string" $value }}
      {{- range $each, $_ := $value }}{{ if eq $each $key }}{{ $found = true }}{{ end }}{{ end }}
    {{- else }}
      {{- $found = hasKey $value $key }}
    {{- end }}
    {{- if not $found }}map has no entry for key {{ quote $key }}{{ break }}{{ end }}
    {{- $value = index $value $key }}
  {{- end }}
{{- end }}

{{- define "require keys" }}{{ with include "missing key" . }}{{ fail . }}{{ end }}{{ end }}
"""
_PLACE = re.compile(r"set/templates/(?:_(?P<file>\d+)|results\.yaml:(?P<line>\d+))")
_BEFORE_CAUSE = re.compile(r".*(?:>:|\(set/templates/[^)]*\):|failed:)\s*", re.DOTALL)


def expand(jobs: Sequence[tuple[Sequence[str], Json]], missing_key: str, spent: float) -> list[list[str]]:
    """Expands each job's templates with its parameters, all in one run of Helm.

    `missing_key` is Go's option, and `spent` the seconds that the set's earlier runs took.
    """
    texts = list(dict.fromkeys(text for templates, _ in jobs for text in templates))
    numbers = {text: number for number, text in enumerate(texts)}
    chart = _Chart(missing_key)
    for text, number in numbers.items():
        chart.files[f"templates/_{number}"] = chart.rewritten(text)
    lines = [("results:", "")]  # each with the template that it expands
    for templates, parameters in jobs:
        lines.append((f"{{{{ $parameters := {chart.literal(parameters)} }}}}", ""))
        for text in templates:  # the results go through base64, since Helm removes "<no value>" from what it prints
            lines.append((f'- ={{{{ include "set/templates/_{numbers[text]}" $parameters | b64enc }}}}', text))
    chart.files["templates/results.yaml"] = "\n".join(line for line, _ in lines)
    try:
        output = chart.render(spent)
    except InputError as error:
        if "out of memory" in str(error):
            raise too_large("what its templates build", MAX_RENDERER_MEMORY) from None
        if not (place := _PLACE.search(str(error))):
            raise
        text = texts[int(place["file"])] if place["file"] else lines[int(place["line"]) - 1][1]
        cause = _BEFORE_CAUSE.sub("", str(error).partition("Use --debug")[0]).strip()
        raise InputError(f"the template {_shortened(text)} failed: {cause}") from None
    results = map(_decoded, re.findall(r"^- =(.*)$", output, re.MULTILINE))
    return [list(islice(results, len(templates))) for templates, _ in jobs]


class _Chart:
    """The chart that is written for one run."""

    def __init__(self, missing_key: str) -> None:
        self._missing_key = missing_key
        self._subcharts: dict[str, str] = {}
        self.files = {"Chart.yaml": _chart_file("set"), "templates/_helpers": _HELPERS}

    def render(self, spent: float) -> str:
        with scratch_folder() as folder:
            write_archive(folder / "set.tgz", {f"set/{path}": text.encode() for path, text in self.files.items()})
            runner = Runner(Tree.of(folder), TIME_LIMIT, began=time.monotonic() - spent)
            return run_helm(["template", "set", str(folder / "set.tgz")], runner, "goTemplate").decode()

    def literal(self, value: object) -> str:
        """Returns an expression that has the value with the Go type that Argo CD gives it."""
        match value:
            case StringMap():  # a chart's annotations are the only such map that a Helm template can get
                name = self._subcharts.setdefault(json.dumps(value), f"map{len(self._subcharts)}")
                self.files[f"charts/{name}/Chart.yaml"] = _chart_file(name, annotations=value)
                return f"$.Subcharts.{name}.Chart.Annotations"
            case dict():
                return f"(dict {' '.join(f'{self.literal(key)} {self.literal(item)}' for key, item in value.items())})"
            case list():
                return f"(list {' '.join(map(self.literal, value))})"
            case None:
                return "nil"
            case str() | bool():
                return json.dumps(value, ensure_ascii=False)
        return f'(float64 "{value}")'

    def rewritten(self, template: str) -> str:
        return _ACTION.sub(lambda found: self._action(found[0], template) if found["action"] else found[0], template)

    def _action(self, action: str, template: str) -> str:
        groups, position = [""], 0  # the text so far inside each open parenthesis
        for word in _WORD.finditer(action):
            groups[-1] += action[position : word.start()]
            position, text = word.end(), word[0]
            if word["open"]:
                groups.append("")
            elif word["close"] and len(groups) > 1:
                text = self._lookup(f"{groups.pop()})", word["chain"] or "")
            elif word["fields"]:
                text = self._lookup(word["variable"] or ".", word["fields"])
            elif word["slugify"]:
                text = self._slugify(word["length"] or "50", word["smart"] or "true")
            elif word["function"] in _HELMS_OWN:
                raise InputError(f'the template {_shortened(template)} failed: function "{text}" not defined')
            groups[-1] += _RENAMED.get(text, text)
        return "".join(groups) + action[position:]

    def _lookup(self, receiver: str, fields: str) -> str:
        """Helm always runs with missingkey=zero, so the other two behaviours are spelled out."""
        if self._missing_key == "zero" or not fields or fields.endswith(_METHODS):
            return receiver.removesuffix(".") + fields
        keys = " ".join(f'"{key}"' for key in fields.split(".")[1:])
        path = f"(list ($receiver_ := {receiver}) {keys})"
        if self._missing_key == "error":
            return f'(or (include "require keys" {path}) $receiver_{fields})'
        return f'(first (or (and (not (include "missing key" {path})) (list $receiver_{fields})) list))'

    def _slugify(self, length: str, smart: str) -> str:
        """A named template takes one argument, so each choice of the others gets a template of its own."""
        name = f"_slugify-{length}-{smart}"
        self.files[f"templates/{name}"] = (
            f'{{{{ include "slugify" (dict "name" . "length" {length} "smart" {smart}) }}}}'
        )
        return f'include "set/templates/{name}"'


def _chart_file(name: str, **fields: object) -> str:
    return json.dumps({"apiVersion": "v2", "name": name, "version": "0.0.0", **fields}, ensure_ascii=False)


def _decoded(result: str) -> str:
    return base64.b64decode(result).decode(errors="replace")


def _shortened(template: str) -> str:
    """Shortens a template to its actions, since the text around them may be a chart's values."""
    return textwrap.shorten(" ".join(found[0] for found in _ACTION.finditer(template)), 120) or "with {{"
