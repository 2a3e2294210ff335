"""A file of settings: its value, the line of each part, and whether it fits a schema. No error shows a value."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from moorage.errors import InputError, did_you_mean
from moorage.manifest.definition import Json, Origin
from moorage.manifest.paths import Field, show_field
from moorage.manifest.shape import type_name
from moorage.sources.files import Tree
from moorage.sources.project.schema import VARIABLE
from moorage.sources.yaml.reader import read_documents

_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "string": ("a string", (str,)),
    "boolean": ("true or false", (bool,)),
    "integer": ("a whole number", (int,)),
    "number": ("a number", (int, float)),
    "array": ("a list", (list,)),
    "object": ("a mapping", (dict,)),
}


class Spelt(NamedTuple):
    """A variable's number or boolean. Where only a string will do it is the text as written, so 1.10 stays 1.10."""

    value: bool | float
    text: str


class FieldError(InputError):
    """A mistake in a file of settings. `at` is the field that has it."""

    at: Field = ()


class SettingsFile:
    def __init__(self, path: Path, outermost: type, expected: str, *, root: Path | None = None) -> None:
        """With a `root`, the file has to be inside it, and is named from there."""
        tree = Tree.of(root)
        self.path, self.name, self._text = path, tree.name(path), tree.text(path)
        values = [document.value for document in read_documents(self._text, self.name)]
        if len(values) != 1 or not isinstance(values[0], outermost):
            raise InputError(f"{self.name}: expected {expected}")
        self.value: Any = values[0]
        self._refuse_repeated_keys()

    @cached_property
    def _root(self) -> Any:
        """Nodes rather than spans, because they lead through an alias to where its value was written."""
        with suppress(yaml.YAMLError):  # some JSON is not YAML
            return next((node for node in yaml.compose_all(self._text, yaml.CBaseLoader) if node.value), None)
        return None

    def _nodes(self, at: Field) -> list[tuple[Any, Any]]:
        """Where each step towards a field begins, and its value, as far as the file has them."""
        steps, node = [], self._root
        for step in at:
            if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                steps.append((node.value[step], node.value[step]))
            elif found := _entry(node, step, set()):
                steps.append(found)
            else:
                break
            node = steps[-1][1]
        return steps

    def origin(self, at: Field) -> str:
        """`file:line` of a field; failing that, of its nearest parent."""
        steps = self._nodes(at)
        return str(Origin(self.name, steps[-1][0].start_mark.line + 1 if steps else 0))

    def spelling(self, at: Field) -> str | None:
        """A scalar as it was written."""
        steps = self._nodes(at)
        return str(steps[-1][1].value) if len(steps) == len(at) else None

    def error(self, at: Field, problem: str) -> InputError:
        error = FieldError(f"{self.origin(at)}: {problem}")
        error.at = at
        return error

    def wrong(self, at: Field, problem: str) -> InputError:
        """An error that names the field too."""
        return self.error(at, f"{show_field(tuple(map(_shown, at)))}: {problem}")

    @contextmanager
    def blaming(self, at: Field) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.wrong(at, str(error)) from None

    def _refuse_repeated_keys(self) -> None:
        """YAML lets the later one win, which would drop a whole environment or list of sources in silence."""
        nodes, seen = [self._root], set()
        while nodes:
            if not isinstance(node := nodes.pop(), yaml.CollectionNode) or id(node) in seen:
                continue
            seen.add(id(node))
            if isinstance(node, yaml.SequenceNode):
                nodes += node.value
                continue
            firsts: dict[str, Any] = {}
            for key, value in node.value:
                nodes.append(value)
                if key.value != "<<" and (first := firsts.setdefault(key.value, key)) is not key:
                    place, line = Origin(self.name, key.start_mark.line + 1), first.start_mark.line + 1
                    raise InputError(f"{place}: the key {_shown(key.value)!r} is also on line {line}; keep one")

    def checked(self, value: Any, schema: Json, at: Field = ()) -> Any:
        """A copy of the value, if it fits. A known key with no value counts as absent."""
        forms = schema.get("anyOf", [schema])
        if isinstance(value, Spelt):
            value = value.value if any(_fits(value.value, each) for each in forms) else value.text
        if value is None and "properties" in schema:
            value = {}
        form = self._form(value, forms, at)
        if problem := _out_of_bounds(value, form):
            raise self.wrong(at, problem)
        if isinstance(value, list):
            return [self.checked(item, form.get("items", {}), (*at, index)) for index, item in enumerate(value)]
        if isinstance(value, dict) and "properties" in form:
            return self._with_known_keys(value, form, at)
        if isinstance(value, dict):
            inner = form.get("additionalProperties", {})
            return {key: self.checked(item, inner, (*at, key)) for key, item in value.items()}
        return value

    def _form(self, value: Any, forms: list[Json], at: Field) -> Json:
        """Return the form that the value is meant to have. Mappings are told apart by their required key."""
        fitting = [each for each in forms if _fits(value, each)]
        if not fitting:
            names = dict.fromkeys(_TYPES[each["type"]][0] for each in forms if each != VARIABLE)
            quote = "; put the value in quotes" if "a string" in names and isinstance(value, int | float) else ""
            raise self.wrong(at, f"expected {' or '.join(names)}, not {type_name(value)}{quote}")
        if not (isinstance(value, dict) and fitting[1:]):
            return fitting[0]
        if "required" not in fitting[-1]:  # any mapping will do, unless it has exactly another form's keys
            return next((each for each in fitting if value.keys() == set(each.get("required", ()))), fitting[-1])
        keys = [each["required"][0] for each in fitting]
        if len(given := [key for key in keys if key in value]) == 1:
            return fitting[keys.index(given[0])]
        self._refuse_unknown(value, [key for each in fitting for key in each["properties"]], at)
        raise self.wrong(at, f"expected exactly one of the keys {', '.join(keys)}")

    def _with_known_keys(self, value: Json, form: Json, at: Field) -> Json:
        known, ignored = form["properties"], form.get("patternProperties", ())
        value = {key: item for key, item in value.items() if not any(re.match(each, key) for each in ignored)}
        self._refuse_unknown(value, list(known), at)
        if missing := [key for key in form.get("required", ()) if value.get(key) is None]:
            raise self.error(at, f"the key {missing[0]} is missing")
        return {key: self.checked(item, known[key], (*at, key)) for key, item in value.items() if item is not None}

    def _refuse_unknown(self, value: Json, known: list[str], at: Field) -> None:
        for key in value:
            if key not in known:
                listed = f"; the keys here are {', '.join(known)}" if len(known) < 10 else ""
                hint = did_you_mean(str(_shown(key)), known) or listed
                raise self.error((*at, key), f"unknown key {_shown(key)!r}{hint}")


def _entry(node: Any, name: str | int, seen: set[int]) -> tuple[Any, Any] | None:
    """A mapping's key of that name and its value, which `<<` may have brought. The last one wins."""
    if not isinstance(node, yaml.MappingNode) or id(node) in seen:
        return None
    seen.add(id(node))
    for key, value in reversed(node.value):
        if key.value == name:
            return key, value
        if key.value == "<<":
            others = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if found := next(filter(None, (_entry(other, name, seen) for other in others)), None):
                return found
    return None


def _shown(key: str | int) -> str | int:
    """Cuts a key off at a colon or an equals sign, since a mistyped key may hold its value too."""
    return re.sub("(?s)([:=]).+", r"\1…", key) if isinstance(key, str) else key


def _fits(value: Any, form: Json) -> bool:
    if "type" not in form:
        return True
    return type(value) in _TYPES[form["type"]][1] and ("pattern" not in form or bool(re.search(form["pattern"], value)))


def _out_of_bounds(value: Any, form: Json) -> str | None:
    if "enum" in form and value not in form["enum"]:
        return f"expected one of {', '.join(form['enum'])}{did_you_mean(value, form['enum'])}"
    if not value and ("minLength" in form or "minItems" in form):
        return "it is empty"
    if "maxItems" in form and len(value) > form["maxItems"]:
        return f"{len(value):,} are more than the limit of {form['maxItems']:,}"
    if "minimum" in form and value < form["minimum"]:
        return f"expected at least {form['minimum']}"
    if "maximum" in form and value > form["maximum"]:
        return f"expected at most {form['maximum']}"
    return None
