"""The cost limit of a CEL expression.

The evaluator has no limit of its own and cannot be interrupted, so the worst case is worked out before it starts, from
the expression and the sizes in the object. A step is one token evaluated, or one value copied: it copies what it reads.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

from moorage.manifest.definition import Json

MAX_STEPS = 2_000_000
MAX_LENGTH = 4096  # of the text, which bounds the parser's time and stack
MAX_DEPTH = 100  # of a field that is read
MAX_PATTERN_BYTES = 1 << 19  # compiled

_BYTES_A_STEP = 32
_MEASURING, _CALLING_BACK, _PARSING_A_PATTERN = 10, 200, 500  # steps: for a value, a call, a character
_LOOPS = {"all", "exists", "exists_one", "existsOne", "filter", "map"}
_GIVE_SCALARS = {"contains", "endsWith", "has", "matches", "size", "startsWith"}
_TOKEN = re.compile(
    r"""//[^\n]*
    | b?r(?: (?P<raw>'{3}|"{3}|'|") .*? (?P=raw) )
    | b?(?P<quote>'{3}|"{3}|'|") (?:\\.|[^\\])*? (?P=quote)
    | 0x[\da-f]+u? | \d+(?:e[+-]?\d+)?u? | \w+ | \S""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


class CostError(Exception):
    pass


class Level(NamedTuple):
    weight: int  # the steps that a copy takes
    length: int  # of a list or map


Size = tuple[Level, ...]  # the most that a value can be, then any of its items, then any of theirs
_SCALAR: Size = (Level(1, 0),)


class Meter:
    """Counts the steps of one expression on one object, and raises CostError at the limit."""

    def __init__(self, obj: Json) -> None:
        self._obj, self._steps = obj, 0
        self._fields: dict[int, Size] = {}
        self._patterns: dict[str, Any] = {}
        self._tokens: list[str] = []  # those still to come, the next one last

    def estimate(self, expression: str) -> None:
        """The expression must be valid CEL."""
        self._tokens = [")", *(token[0] for token in reversed(_tokens(expression)))]
        self._items({}, 1)

    def matches(self, text: str, pattern: str) -> bool:
        """Stands in for the evaluator's own, since the cost of a pattern is known only once it is compiled."""
        if not (isinstance(text, str) and isinstance(pattern, str)):
            raise TypeError("matches takes strings")
        if pattern not in self._patterns:
            self.spend(len(pattern) * _PARSING_A_PATTERN)
            self._patterns[pattern] = compiled = _compile(pattern)
            self.spend(compiled.programsize * 10 if compiled else MAX_PATTERN_BYTES)
        if not (compiled := self._patterns[pattern]):
            raise ValueError("the pattern is not valid RE2, or is too large")
        self.spend(compiled.programsize * len(text.encode()) // 10)
        return bool(compiled.search(text))

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise CostError

    def _items(self, scope: Mapping[str, Size], times: int) -> list[Size]:
        """Size the comma-separated items up to the closing bracket. No operator gives more than its operands do."""
        items: list[Size] = [()]
        while (token := self._tokens.pop()) not in (")", "]", "}"):
            self.spend(times)
            if token == ",":
                items.append(())
            elif token != "in" and (token[0] in "([{_'\"" or token[0].isalnum()):
                items[-1] = _joined([items[-1], self._operand(token, scope, times)])
            elif token == "+" and items[-1]:
                self.spend(times * items[-1][0].weight)  # it copies the sum so far
        return [item for item in items if item]

    def _operand(self, token: str, scope: Mapping[str, Size], times: int) -> Size:
        size = self._primary(token, scope, times)
        while True:
            self.spend(times * size[0].weight)
            if self._take("["):
                self._items(scope, times)
                size = _item(size)
            elif self._take("."):
                name = self._tokens.pop()
                size = self._call(name, size, scope, times) if self._take("(") else _item(size)
            else:
                return size

    def _primary(self, token: str, scope: Mapping[str, Size], times: int) -> Size:
        if token == "(":
            return _joined(self._items(scope, times)) or _SCALAR
        if token in ("[", "{"):
            items = self._items(scope, times)
            whole = Level(1 + sum(item[0].weight for item in items), len(items))
            return whole, *_largest(items)
        if self._take("("):
            return self._call(token, _SCALAR, scope, times)
        if token in scope:
            return scope[token]
        value = self._obj.get(token, token)  # a literal is no larger than its text
        while isinstance(value, dict) and self._tokens[-1] == "." and self._tokens[-3] != "(":
            value = value.get(self._tokens[-2])
            del self._tokens[-2:]
            self.spend(times)
        return self._measured(value)

    def _call(self, name: str, target: Size, scope: Mapping[str, Size], times: int) -> Size:
        if name in _LOOPS:
            return self._loop(name, target, scope, times)
        arguments = _joined(self._items(scope, times)) or _SCALAR
        if name == "contains":
            self.spend(times * target[0].weight * arguments[0].weight)
        elif name == "duration":
            self.spend(times * arguments[0].weight * 10)  # its parser is slow
        elif name == "matches":
            self.spend(times * _CALLING_BACK)
        return _SCALAR if name in _GIVE_SCALARS else _joined([target, arguments, (Level(10, 0),)])  # string(1e308)

    def _loop(self, name: str, target: Size, scope: Mapping[str, Size], times: int) -> Size:
        rounds, item = target[0].length, _item(target)
        variable = next((token for token in reversed(self._tokens) if token.isidentifier()), "")
        bodies = self._items({**scope, variable: item}, times * rounds)
        if name not in ("filter", "map") or not bodies:
            return _SCALAR
        size = target if name == "filter" else (Level(1 + rounds * bodies[-1][0].weight, rounds), *bodies[-1])
        self.spend(times * rounds * size[0].weight // 2)  # each round copies the result so far
        return size

    def _take(self, token: str) -> bool:
        return self._tokens[-1] == token and bool(self._tokens.pop())

    def _measured(self, field: object) -> Size:
        levels: dict[int, Level] = {}

        def weigh(value: object, depth: int) -> int:
            self.spend(_MEASURING)
            if depth > MAX_DEPTH:
                raise CostError
            weight, length = 1, 0
            if isinstance(value, str):
                weight += len(value.encode(errors="replace")) // _BYTES_A_STEP
            elif isinstance(value, list | dict):
                inside = (*value, *value.values()) if isinstance(value, dict) else value
                weight, length = 2 + sum(weigh(each, depth + 1) for each in inside), len(value)
            most = levels.get(depth, _SCALAR[0])
            levels[depth] = Level(max(weight, most.weight), max(length, most.length))
            return weight

        if not isinstance(field, list | dict) or id(field) not in self._fields:
            weigh(field, 0)
            self._fields[id(field)] = tuple(levels[depth] for depth in sorted(levels))
        return self._fields[id(field)]


def with_metered_matches(expression: str) -> str:
    """Calls of `matches` go to `metered_matches`: a function of the same name would not replace the built-in one."""
    for after, name in pairwise(reversed(_tokens(expression))):
        if (name[0], after[0]) == ("matches", "("):
            expression = f"{expression[: name.start()]}metered_{expression[name.start() :]}"
    return expression


def _tokens(expression: str) -> list[re.Match[str]]:
    return [token for token in _TOKEN.finditer(expression) if not token[0].startswith("//")]


def _compile(pattern: str) -> Any:
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, MAX_PATTERN_BYTES
    try:
        return re2.compile(pattern, options)
    except re2.error:
        return None


def _item(size: Size) -> Size:
    return size[1:] or _SCALAR


def _largest(sizes: Iterable[Size]) -> Size:
    levels = zip_longest(*sizes, fillvalue=_SCALAR[0])
    return tuple(Level(max(each.weight for each in level), max(each.length for each in level)) for level in levels)


def _joined(sizes: Iterable[Size]) -> Size:
    if not (given := [size for size in sizes if size]):
        return ()
    whole = Level(sum(size[0].weight for size in given), sum(size[0].length for size in given))
    return whole, *_largest(size[1:] for size in given)
