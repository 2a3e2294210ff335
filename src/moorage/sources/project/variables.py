"""The project's variables, and `${name}` in the project file's own strings."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from moorage.errors import InputError, MoorageError, did_you_mean, first_few
from moorage.manifest.definition import Json
from moorage.manifest.paths import Field
from moorage.manifest.shape import type_name
from moorage.sources.limits import MAX_ALIAS_BYTES, MAX_DEPTH, MIB, depth
from moorage.sources.project.file import SettingsFile, Spelt

_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_USE = re.compile(rf"\$\$\{{|\$\{{(?:(?P<name>{_NAME.pattern})\}})?", re.ASCII)
_BUILT_IN = ("env", "context")
_MAX_LEVELS = 20  # of variables made of variables
_ESCAPE = "for a literal ${, write $${"


class Variables:
    """The variables of one environment on one context. Each is worked out when it is first used."""

    def __init__(self, file: SettingsFile, project: Json, env: str, context: Callable[[], str] | None) -> None:
        self._file, self._env, self._context = file, env, context
        self._environments: Json = project.get("environments", {})
        self._written: dict[str, tuple[Any, Field]] = {}
        owners: list[tuple[Json, Field]] = [(project, ()), (self._environments.get(env, {}), ("environments", env))]
        for owner, at in owners:
            self._written |= {name: (value, (*at, "vars", name)) for name, value in owner.get("vars", {}).items()}
        for name, (_, at) in self._written.items():
            if name in _BUILT_IN:
                raise file.error(at, f"the variable {name} is built in; choose another name")
            if not _NAME.fullmatch(name):
                raise file.wrong(at, "a variable's name is a letter, then letters, digits, '_', '-' and '.'")
        self._values: dict[str, tuple[Any, int]] = {}  # each with its size
        self._pending: list[str] = []
        self._size = 0

    @property
    def used_context(self) -> bool:
        return "context" in self._values

    @cached_property
    def for_files(self) -> tuple[Json, dict[str, str]]:
        """Returns every variable's value, and why each of the others has none. That matters only if a file uses it."""
        names = [*self._written, *_BUILT_IN]
        if not self._env:
            names += (name for each in self._environments.values() for name in each.get("vars", ()))
        values, unavailable = {}, {}
        for name in names:
            try:
                values[name] = self._value(name, ())
            except MoorageError as error:
                unavailable[name] = str(error).removeprefix(f"{self._file.origin(())}: ")
        return values, unavailable

    def filled(self, value: Any, at: Field) -> Any:
        """Replaces the value's variables, before it is `checked`. A string that is just one variable takes its type."""
        if isinstance(value, dict):
            return {self.text(key, (*at, key)): self.filled(item, (*at, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.filled(item, (*at, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        whole = _USE.fullmatch(value)
        return self._value(whole["name"], at) if whole and whole["name"] else self.text(value, at)

    def text(self, text: str, at: Field) -> str:
        def replaced(use: re.Match[str]) -> str:
            if use[0] == "$${":
                return "${"
            if not use["name"]:
                raise self._file.wrong(at, f"a variable is written ${{name}}; {_ESCAPE}")
            value = self._value(use["name"], at)
            if not isinstance(value, str | Spelt):
                raise self._file.error(at, f"the variable {use['name']} is {type_name(value)}, so it cannot be text")
            return value.text if isinstance(value, Spelt) else value

        return _USE.sub(replaced, text) if "${" in text else text

    def _value(self, name: str, at: Field) -> Any:
        if name not in self._values:
            value = self._defined(name, at) if name in self._written else self._built_in(name, at)
            if depth(value) > MAX_DEPTH:
                raise self._file.error(at, f"the variable {name} is nested deeper than {MAX_DEPTH} levels")
            self._values[name] = value, len(json.dumps(value))
        value, size = self._values[name]
        self._size += size
        if self._size > MAX_ALIAS_BYTES:
            raise self._file.error(at, f"variables expand to more than the limit of {MAX_ALIAS_BYTES // MIB} MiB")
        return value

    def _defined(self, name: str, at: Field) -> Any:
        if name in self._pending:
            cycle = " → ".join([*self._pending[self._pending.index(name) :], name])
            raise self._file.error(at, f"variables are made of each other: {cycle}")
        if len(self._pending) >= _MAX_LEVELS:
            raise self._file.error(at, f"variables are made of variables more than {_MAX_LEVELS} levels deep")
        value, place = self._written[name]
        if isinstance(value, int | float):
            return Spelt(value, self._file.spelling(place) or json.dumps(value))
        self._pending.append(name)
        try:
            return self.filled(value, place)
        finally:
            self._pending.pop()

    def _built_in(self, name: str, at: Field) -> str:
        if name == "env" and (self._env or not self._environments):
            return self._env
        if name != "context":
            raise self._unknown(name, at)
        if not self._context:
            raise self._file.error(at, "the variable context cannot be used to name the contexts")
        with self._file.blaming(at):
            return self._context()

    def _unknown(self, name: str, at: Field) -> InputError:
        defined = {env: [*each.get("vars", ()), "env"] for env, each in self._environments.items()}
        having = first_few([env for env, names in defined.items() if name in names], 10)
        if having and not self._env:
            return self._file.error(at, f"the variable {name} depends on the environment; give -e with one of {having}")
        if having:
            return self._file.error(at, f"unknown variable {name!r}: it is in the vars of {having}, not of {self._env}")
        known = [*self._written, *_BUILT_IN, *(each for names in defined.values() for each in names)]
        hint = did_you_mean(name, known) or f"; define it under vars or, {_ESCAPE}"
        return self._file.error(at, f"unknown variable {name!r}{hint}")
