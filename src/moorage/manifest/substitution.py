"""Variables in text, such as `${DOMAIN:=example.com}`, filled in as Flux's `postBuild` does it.

The forms look like the shell's, but differ: `:+` and `:?` give a default too, and `/` replaces literal text.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import translate
from functools import partial

from moorage.errors import InputError, did_you_mean

NAME = re.compile("[_A-Za-z][_A-Za-z0-9]*")
SWITCH = "kustomize.toolkit.fluxcd.io/substitute"  # an object whose label or annotation says "disabled" is left alone
MAX_NESTING = 50
MAX_VALUE = 1 << 20  # characters; no object can hold more

_START = re.compile(r"\$[${]")
_HEAD = re.compile(r"#(\w+)|(\w+)(:[-=?+]|[=:]|[,^]{1,2}|/[/#%]?|##?|%%?|)")
_DEFAULTS = frozenset({"=", ":=", ":-", ":?", ":+"})
_TO_END = re.compile(r"(?:(?!\$\{)[^}])+")
_TO_COLON = re.compile(r"(?:(?!\$\{)[^:}])+")
_ESCAPE = r"\$\$|\\[/\\]"
_OLD = re.compile(rf"(?:{_ESCAPE}|(?!\$\{{)[^/])++")
_NEW = re.compile(rf"(?:{_ESCAPE}|(?!\$\{{)[^}}])++")
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_GLOB_PART = re.compile(r"\\.|\[\^?(?:\\.|[^\]\\])+\]|[^\[\\]", re.DOTALL)


class UndefinedVariableError(InputError):
    """A variable has no value and no default."""


def substitute(
    text: str,
    variables: Mapping[str, str],
    *,
    is_strict: bool = True,
    on_use: Callable[[str, str], object] = lambda name, result: None,
) -> str:
    """Returns the text with each `${…}` filled in, and with `$` for each `$$`. No error quotes a value.

    Unless `is_strict`, an undefined variable is empty. `on_use` gets each variable's name, and what it turned into.
    """
    return "".join(piece for _, piece in pieces(text, variables, is_strict=is_strict, on_use=on_use))


def pieces(
    text: str, variables: Mapping[str, str], *, is_strict: bool = True, on_use: Callable[[str, str], object]
) -> Iterator[tuple[int, str]]:
    """Yields plain text and an expression's value by turns, each with the offset at which it ends in the text."""
    reader = _Reader(text, variables, is_strict, on_use)
    while found := _START.search(text, reader.at):
        yield found.start(), text[reader.at : found.start()]
        reader.at = found.end()
        value = "$" if found[0] == "$$" else reader.expression(0)
        yield reader.at, value
    yield len(text), text[reader.at :]


class _Reader:
    def __init__(
        self, text: str, variables: Mapping[str, str], is_strict: bool, on_use: Callable[[str, str], object]
    ) -> None:
        self._text, self._variables, self._is_strict, self._on_use = text, variables, is_strict, on_use
        self.at = 0

    def expression(self, depth: int) -> str:
        """Reads what follows `${`, up to its `}`, and returns its value."""
        if depth > MAX_NESTING:
            raise InputError(f"variables are nested deeper than the limit of {MAX_NESTING} levels")
        if not (head := self._take(_HEAD)):
            raise InputError("a ${ is not followed by a variable's name; write $${ to keep it as it is")
        name, operator = head[1] or head[2], head[3] or ""
        arguments = self._arguments(operator, depth + 1)
        if arguments is None or not self._take("}"):
            raise InputError(f"cannot read what follows ${{{name}; write $${{ to keep it as it is")
        if self._is_strict and name not in self._variables and operator not in _DEFAULTS:
            raise UndefinedVariableError(f"the variable {name} has no value{did_you_mean(name, self._variables)}")
        value = self._variables.get(name, "")
        result = str(len(value.encode())) if head[1] else _applied(operator, value, arguments)
        if len(result) > MAX_VALUE:
            raise _too_long()
        self._on_use(name, result)
        return result

    def _arguments(self, operator: str, depth: int) -> list[str] | None:
        """Returns None if they are malformed."""
        found: list[str | None] = []
        read = partial(self._argument, depth)
        if operator in _DEFAULTS:
            while None not in found[-1:] and not self._text.startswith("}", self.at):
                found.append(read(_TO_END))
        elif operator == ":":
            found.append(read(_TO_COLON))
            if self._take(":+"):
                found.append(read(_TO_END))
        elif operator.startswith("/"):
            found.append(read(_OLD))
            if not self._take("/+"):
                return None
            if not self._text.startswith("}", self.at):
                found.append(read(_NEW))
        elif operator.startswith(("#", "%")):
            found.append(read(_TO_END))
        return None if None in found else [each or "" for each in found]

    def _argument(self, depth: int, text: re.Pattern[str]) -> str | None:
        if self._take(r"\$\{"):
            return self.expression(depth)
        if not (found := self._take(text)):
            return None
        return re.sub(_ESCAPE, lambda escape: escape[0][1], found[0]) if text in (_OLD, _NEW) else found[0]

    def _take(self, pattern: str | re.Pattern[str]) -> re.Match[str] | None:
        if found := re.compile(pattern).match(self._text, self.at):
            self.at = found.end()
        return found


def _applied(operator: str, value: str, arguments: Sequence[str]) -> str:
    match operator:
        case "^" | ",":
            return _in_case(value[:1], operator) + value[1:]
        case "^^" | ",,":
            return _in_case(value, operator[0])
        case ":":
            return _part(value, arguments)
        case "#" | "##":
            return _trimmed(value, arguments[0], is_longest=operator == "##")
        case "%" | "%%":
            return _trimmed(value[::-1], arguments[0][::-1], is_longest=operator == "%%")[::-1]
        case "/" | "//" | "/#" | "/%":
            return _replaced(operator, value, *arguments)
    return value or "".join(arguments)


def _in_case(text: str, sign: str) -> str:
    """Go changes one character into one, so ß stays as it is."""
    changed = (each.upper() if sign == "^" else each.lower() for each in text)
    return "".join(new if len(new) == 1 else old for old, new in zip(text, changed, strict=True))


def _part(value: str, arguments: Sequence[str]) -> str:
    """The offset and the length count bytes."""
    if not all(map(_INTEGER.fullmatch, arguments)):
        return value
    data, (start, *length) = value.encode(), map(int, arguments)
    if start < 0:
        start = max(len(data) + start, 0)
    end = start + length[0] if length else len(data)
    if end < min(start, len(data)):
        raise InputError("a part of a variable cannot have a negative length")
    return data[start:end].decode(errors="replace")


def _trimmed(value: str, glob: str, *, is_longest: bool) -> str:
    """Cuts off a start that is not empty. Only the glob's last star has a choice, so the value is read once."""
    parts = _GLOB_PART.findall(glob)
    if "".join(parts) != glob:  # a malformed glob matches nothing
        return value
    runs = [""]  # what stands between the stars
    for part in parts:
        if part == "*":
            runs.append("")
        else:
            runs[-1] += translate(_for_fnmatch(part))[:-2]  # without its anchor at the end
    pattern = runs[0] + "".join(f"(?>.*?{each})" for each in runs[1:-1])
    if runs[1:]:
        pattern += (".*" if is_longest else ".*?") + runs[-1]
    found = re.match(f"{pattern}(?<=.)", value, re.DOTALL)
    return value[found.end() :] if found else value


def _for_fnmatch(part: str) -> str:
    if part.startswith("\\"):
        return f"[{part[1]}]" if part[1] in "*?[" else part[1]
    if part.startswith("[!"):  # only ^ negates here, so the ! goes to the end
        return f"[{part[2:-1]}!]" if part[2:-1] else "!"
    return re.sub(r"\\(.)", r"\1", part.replace("[^", "[!", 1))


def _replaced(operator: str, value: str, old: str, new: str | None = None) -> str:
    if operator == "/#":
        return new + value.removeprefix(old) if new is not None and value.startswith(old) else value
    if operator == "/%":
        return value.removesuffix(old) + new if new is not None and value.endswith(old) else value
    if operator == "//" and value.count(old) * len(new or "") > MAX_VALUE:
        raise _too_long()
    return value.replace(old, new or "", -1 if operator == "//" else 1)


def _too_long() -> InputError:
    return InputError(f"a variable expands to more than the limit of {MAX_VALUE:,} characters")
