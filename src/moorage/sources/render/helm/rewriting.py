"""Rewriting a chart's templates, so that each call of a generator first asks moorage which value to use.

`randAlpha 8` becomes `list "SITE" 8 | include "moorage.randAlpha"`, which also works in a pipeline, and keeps every
line where it was. The named template asks by a `lookup` of a private kind, which the proxy answers.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from moorage.sources.fetch.chart_archive import TEMPLATES

API_VERSION = "generators.moorage.dev/v1"
SECRETS = "kind: Secret"  # is among the looped sites if a `range` may make several Secrets

# Sprig's functions that give another result each time, with how many arguments each takes.
_GENERATORS = {
    **dict.fromkeys(("now", "uuidv4"), 0),
    **dict.fromkeys(("randAlphaNum", "randAlpha", "randNumeric", "randAscii", "randBytes", "shuffle"), 1),
    **dict.fromkeys(("bcrypt", "genPrivateKey"), 1),
    **dict.fromkeys(("randInt", "htpasswd", "encryptAES", "genCA"), 2),
    "genCAWithKey": 3,
    "genSelfSignedCert": 4,
    "genSelfSignedCertWithKey": 5,
    "genSignedCert": 5,
    "genSignedCertWithKey": 6,
}
_AUTHORITY = 5  # its position among the arguments of genSignedCert
# `include` returns text, and these give it its type back.
_CONVERSIONS = {"now": " | toDate `2006-01-02T15:04:05.999999999Z07:00`", "randInt": " | atoi"} | {
    name: " | fromJson" for name in _GENERATORS if "Cert" in name or "CA" in name
}
_NAMES = "|".join(_GENERATORS)
# These take the present time if they are given none, or depend on the machine's time zone.
_CLOCK_READERS = (
    "ago",
    "date",
    "dateInZone",
    "date_in_zone",
    "htmlDate",
    "htmlDateInZone",
    "durationRound",
    "toDate",
    "mustToDate",
)
_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|`[^`]*+`|'(?:[^'\\\n]|\\.)*+'"""
_ACTION = re.compile(rf"""\{{\{{(?:-\s)?(?:/\*(?s:.*?)\*/|((?:{_QUOTED}|[^"`'{{}}])*?))(?:\s-)?\}}\}}""")
_TOKEN = re.compile(rf"{_QUOTED}|[\w.$]+|[()|]")
_SECRET = re.compile(r"""\bkind["']?: *["']?Secret\b""")
_BLOCKS = ("if", "with", "range", "define", "block")


class Rewritten(NamedTuple):
    files: Mapping[str, bytes]
    sites: frozenset[str]
    looped: frozenset[str]  # the sites that a `range` may reach more than once


class _Scope(NamedTuple):
    template: str  # the name of the enclosing `define`, if there is one
    in_range: bool


def may_generate(texts: Iterable[bytes]) -> bool:
    """Whether a generator is named in an action of these templates, or of values that may be used as templates."""
    return _may_call(_GENERATORS, texts)


def may_read_clock(texts: Iterable[bytes]) -> bool:
    return _may_call(_CLOCK_READERS, texts)


def _may_call(functions: Collection[str], texts: Iterable[bytes]) -> bool:
    names = [name.encode() for name in functions]
    # In a value in double quotes, a name may follow an escaped line break or tab.
    call = re.compile(rf"(?:(?<![\w.$])|(?<=\\[nrt]))(?:{'|'.join(functions)})\b")
    for data in texts:
        if b"{{" not in data or not any(name in data for name in names):
            continue
        text = data.decode(errors="replace")
        # A value's quotes may still be escaped for YAML, so an action counts even if it does not parse.
        between = (each.partition("}}")[0] for each in text.split("{{")[1:])
        if any(map(call.search, chain(between, _ACTION.findall(text)))):
            return True
    return False


def rewritten(chart: Mapping[str, bytes]) -> Rewritten:
    files, rewriter = dict(chart), _Rewriter()
    for path in filter(TEMPLATES.match, chart):
        text = rewriter.rewrite(chart[path].decode(errors="surrogateescape"), path.partition("/")[2])
        files[path] = text.encode(errors="surrogateescape")
    top = next(iter(chart)).partition("/")[0]
    files[f"{top}/templates/_moorage.tpl"] = "".join(_named_templates()).encode()
    return Rewritten(files, frozenset(rewriter.sites), rewriter.looped())


def rewritten_argument(text: str, site: str) -> tuple[str, frozenset[str]]:
    """Rewrites what a chart passes to `tpl`, and says which of its sites are in a `range` of its own."""
    rewriter = _Rewriter()
    return rewriter.rewrite(text, site), rewriter.looped()


class _Rewriter:
    def __init__(self) -> None:
        self.sites: dict[str, _Scope] = {}
        self._secrets: set[_Scope] = set()  # where a Secret begins
        self._callers: defaultdict[str, set[_Scope]] = defaultdict(set)  # by the name of the template that is called

    def rewrite(self, text: str, file: str) -> str:
        scopes, numbers = [_Scope("", in_range=False)], Counter[str]()

        def site_of(function: str) -> str:
            numbers[function] += 1
            site = f"{file}:{function}:{numbers[function]}"
            self.sites[site] = scopes[-1]
            return site

        edits, done = [], 0
        for action in _ACTION.finditer(text):
            if _SECRET.search(text, done, action.start()):
                self._secrets.add(scopes[-1])
            done = action.end()
            if not action[1]:
                continue
            tokens = list(_TOKEN.finditer(text, *action.span(1)))
            words = [token[0] for token in tokens]
            for index, word in enumerate(words):
                function = word.partition(".")[0]  # as in `now.Unix`
                if function in _GENERATORS or function == "tpl":
                    edits += _edits(function, site_of(function), tokens[index:], action.end(1))
                elif word in ("include", "template") and words[index + 1 :]:
                    self._callers[words[index + 1][1:-1]].add(scopes[-1])
            _follow(scopes, words)
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        return text

    def looped(self) -> frozenset[str]:
        repeated: set[str] = set()

        def is_looped(scope: _Scope) -> bool:
            return scope.in_range or scope.template in repeated

        while more := {name for name, scopes in self._callers.items() if any(map(is_looped, scopes))} - repeated - {""}:
            repeated |= more
        sites = [*self.sites.items(), *((SECRETS, scope) for scope in self._secrets)]
        return frozenset(site for site, scope in sites if is_looped(scope))


def _follow(scopes: list[_Scope], words: list[str]) -> None:
    """Enters or leaves the block that an action opens or closes."""
    keyword, name = [*words, "", ""][:2]
    if keyword == "end" and len(scopes) > 1:
        scopes.pop()
    elif keyword == "define":
        scopes.append(_Scope(name[1:-1], in_range=False))
    elif keyword in _BLOCKS:
        scopes.append(scopes[-1]._replace(in_range=scopes[-1].in_range or keyword == "range"))


def _edits(function: str, site: str, tokens: list[re.Match[str]], end: int) -> list[tuple[int, int, str]]:
    """The spans to replace for the call that begins with the first token, in an action that ends at `end`."""
    start, quoted = tokens[0].start(), site.replace("\\", "\\\\").replace('"', '\\"')
    head, tail = f'list "{quoted}"', f' | include "moorage.{function}"{_CONVERSIONS.get(function, "")} '
    if _GENERATORS.get(function) == 0:  # it may be another function's argument
        return [(start, start + len(function), f"({head}{tail})")]
    depth = 0
    for token in tokens:
        if depth == 0 and token[0] in ("|", ")"):
            end = token.start()
            break
        depth += {"(": 1, ")": -1}.get(token[0], 0)
    return [(start, start + len(function), head), (end, end, tail)]


def _named_templates() -> Iterator[str]:
    """Sprig makes a value only if none is kept, which spares making keys."""
    ask = f'(lookup "{API_VERSION}" "Call" "" (toJson . | b32enc)).answer'
    yield _define("ask", ask)
    yield _define(
        "tpl",
        "$text := index . 1",
        f"if regexMatch `\\b(tpl|{_NAMES})\\b` $text",
        '$text = list "rewrite" (first .) $text | include "moorage.ask"',
        "end",
        "tpl $text (index . 2)",
    )
    for function, count in _GENERATORS.items():
        arguments = [f"(index . {position})" for position in range(1, count + 1)]
        if function.startswith("genSignedCert"):
            authority = arguments[_AUTHORITY - 1]
            arguments[_AUTHORITY - 1] = f"(buildCustomCert (b64enc {authority}.Cert) (b64enc {authority}.Key))"
        yield _define(
            function,
            '$value := list "call" (first .) (rest .) | include "moorage.ask"',
            "if not $value",
            f'$value = list "made" (first .) ({function} {" ".join(arguments)}) | include "moorage.ask"',
            "end",
            "$value",
        )


def _define(name: str, *actions: str) -> str:
    return "".join(f"{{{{ {action} }}}}" for action in (f'define "moorage.{name}"', *actions, "end"))
