"""The values that renderers are given, which their error messages must not repeat.

A renderer that fails has made no Secret yet, so any of its values could have been meant for one.
"""

import base64
import json
import re
import string
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from moorage.errors import InputError
from moorage.manifest.secrets import Span, hide, words
from moorage.sources.fetch.snapshot import HelmChart
from moorage.sources.project.sources import ChartSource, Sources
from moorage.sources.urls import without_credentials
from moorage.sources.yaml.reader import decode, read_documents

_SECRET_KEY = re.compile("pass|secret|token|key|credential", re.IGNORECASE)
_COMMON = re.compile("[A-Za-z]{0,7}|.{0,3}")  # hiding a log level of "error" would only garble the message
_LITERAL = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'""")
_PLACE = r"(?<![\w./-])[\w./-]+\.(?:ya?ml|tpl|jsonnet|libsonnet)[:\d-]*|\.Values[\w.]*"
_JSON_SCALAR = re.compile(r'("(?:[^"\\]|\\.)*"|[\d.]+)(\s*:)?')
_SHORT, _LONG = 3, 8  # what is shorter still is also a line's number
_BAD_SET = re.compile("failed parsing --set(-string)? data")


class GivenValues:
    def __init__(self, sources: Sources, decrypted: Collection[str] = ()) -> None:
        self._texts: set[str] = set()
        self._charts: list[HelmChart] = []
        self._decrypted = decrypted
        self.add(list(decrypted), "secret")
        charts: list[Sources | ChartSource] = [
            sources,
            *(each for each in sources.paths if isinstance(each, ChartSource)),
        ]
        for expression in (each for chart in charts for each in (*chart.set, *chart.set_string)):
            for assignment in expression, *re.split(r"(?<!\\),", expression):
                key, _, value = assignment.partition("=")
                self.add(re.sub(r"\\(.)", r"\1", value or key), key)
        for expression in (each for chart in charts for each in chart.set_json):
            self.add(expression, "secret")  # Helm repeats the whole of one that it cannot parse
            for scalar, is_key in _JSON_SCALAR.findall(expression):
                with suppress(ValueError):
                    self.add([] if is_key else json.loads(scalar), expression)
        self.add([dict(sources.ext_str), dict(sources.tla_str)])
        for key, code in (*sources.ext_code.items(), *sources.tla_code.items()):
            self.add([code, *map("".join, _LITERAL.findall(code))], key)

    def add(self, value: object, key: str = "") -> None:
        """Every scalar in the value, which stands under this key."""
        if isinstance(value, dict):
            for inner, item in value.items():
                self.add(item, inner)
        elif isinstance(value, list):
            for item in value:
                self.add(item, key)
        elif (text := str(value)).lower() not in ("true", "false", "none", "null"):
            # YAML takes a leading * or { for syntax, and its errors quote the rest.
            parts = {text, text.strip(string.punctuation), *map(str.strip, text.splitlines())}
            self._texts |= {part for part in parts if part and (_SECRET_KEY.search(key) or not _COMMON.fullmatch(part))}

    def add_chart(self, chart: HelmChart) -> None:
        """The chart's values, which are parsed only for a message."""
        self._charts.append(chart)

    def hidden_in(self, message: str) -> str:
        """The message without the values, as written, quoted or in base64, and without URLs' credentials."""
        for chart in self._charts:
            self.add([data.decode(errors="replace") for _, data in chart.set_files], "secret")
            for file in chart.values:
                with suppress(InputError):  # no renderer is given such a file
                    self.add([each.value for each in read_documents(decode(file.data, file.name), file.name)])
        message = without_values(message, self._decrypted)
        if _BAD_SET.search(message):  # what Helm quotes as a key is the rest of a value
            message = re.sub(r'"(?:[^"\\]|\\.)*"', '"***"', message) + "\nWrite KEY=VALUE, and a value's comma as \\,"
        forms = {form for text in self._texts for form in _forms(text) if form in message}
        if values := "|".join(map(re.escape, sorted(forms, key=len, reverse=True))):
            pattern = rf"(?P<place>{_PLACE})|(?<![A-Za-z0-9])(?:{values})(?![A-Za-z0-9])"
            message = re.sub(pattern, lambda found: found["place"] or "***", message)
        return without_credentials(message)


def without_values(message: str, values: Collection[str]) -> str:
    """The message without these values, their lines or their paths' steps, however escaped. Short ones are words."""
    if not values:
        return message
    parts = {part.strip().encode(errors="replace") for value in values for part in (value, *re.split("[\n/]", value))}
    long = [part for part in parts if len(part) >= _LONG]

    def anywhere(data: bytes) -> Iterator[Span]:
        return (found.span() for part in long if part in data for found in re.finditer(re.escape(part), data))

    return hide(message, anywhere, words(part for part in parts if _SHORT <= len(part) < _LONG))


def _forms(text: str) -> tuple[str, ...]:
    quoted = json.dumps(text, ensure_ascii=False)[1:-1]
    return text, quoted, quoted.replace("'", "\\'"), base64.b64encode(text.encode(errors="replace")).decode()


@contextmanager
def hiding(decrypted: Collection[str]) -> Iterator[None]:
    """Keeps these values out of an InputError's message."""
    try:
        yield
    except InputError as error:
        error.args = (without_values(str(error), decrypted),)
        raise error from None
