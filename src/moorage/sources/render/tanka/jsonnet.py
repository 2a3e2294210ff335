"""Evaluating Jsonnet with Tanka's imports, variables and native functions.

The library cannot be interrupted, so under a limit this module runs as a child process.
"""

import json
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from moorage.errors import InputError
from moorage.manifest.chart import Chart
from moorage.sources import limits
from moorage.sources.project.sources import Sources
from moorage.sources.render.reading import Reading
from moorage.sources.render.renderers import failure, run
from moorage.sources.yaml.reader import count_values, json_values

ENVIRONMENT = "tanka.dev/environment"
_TK = f"{{ env: std.extVar('{ENVIRONMENT}') }}"
_MAX_TRACE = 12
# What Tanka's standard library has and rjsonnet's lacks. It goes on a file's first line, to keep line numbers true.
_PRELUDE = (
    "local __std = std; local std = __std + { thisFile:: %s, "
    r"trim(str):: __std.stripChars(str, ' \t\n\f\r\u0085\u00a0'), isNull(v):: v == null, "
    "flattenDeepArray(value):: "
    "if __std.isArray(value) then __std.flatMap(self.flattenDeepArray, value) else [value] }; "
)
_NEEDS_PRELUDE = re.compile(r"\bstd\.(thisFile|trim|isNull|flattenDeepArray)\b")


class Program(msgspec.Struct, frozen=True):
    """An expression over `main`, which is the entry point's value."""

    expression: str
    entry: str
    import_paths: list[str]
    ext_str: dict[str, str]
    ext_code: dict[str, str]
    tla_str: dict[str, str]
    tla_code: dict[str, str]


def evaluate(program: Program, reading: Reading) -> Any:
    name = reading.name(Path(program.entry))
    is_limited = reading.root is not None or reading.sources.time_limit is not None
    text = _in_child(program, name, reading) if is_limited else _in_process(program, name, reading)
    count_values(text, reading.budget, name)
    try:
        value = next(json_values(text))[0]
    except RecursionError:
        raise limits.too_deep(name) from None
    if limits.depth(value) > limits.MAX_DEPTH:
        raise limits.too_deep(name)
    return value


def _in_process(program: Program, name: str, reading: Reading) -> str:
    try:
        import rjsonnet

        from moorage.sources.render.tanka.natives import natives
    except ImportError:
        raise InputError(
            f'{name} needs the jsonnet extra: in moorage\'s folder, run pip install ".[jsonnet]"'
        ) from None
    try:
        text = rjsonnet.evaluate_snippet(
            "<moorage>",
            _snippet(program),
            ext_vars=program.ext_str | {f"tla:{key}": value for key, value in program.tla_str.items()},
            ext_codes=program.ext_code | {f"tla:{key}": value for key, value in program.tla_code.items()},
            import_callback=partial(_import, program, reading),
            native_callbacks=natives(reading),
        )
    except RuntimeError as error:
        lines = [line for line in str(error).replace("InputError: ", "").splitlines() if "<moorage>" not in line]
        raise failure(f"{name}: Jsonnet", "\n".join(list(dict.fromkeys(lines))[:_MAX_TRACE]), reading) from None
    reading.budget.count_bytes(len(text), name)
    return text


def _snippet(program: Program) -> str:
    names = program.tla_str | program.tla_code
    if invalid := [name for name in names if not (name.isidentifier() and name.isascii())]:
        raise InputError(f"{invalid[0]!r} cannot be the name of a top-level argument")
    arguments = ", ".join(f"{name}=std.extVar('tla:{name}')" for name in names)
    return (
        f"local entry = import {json.dumps(program.entry, ensure_ascii=False)};"
        f"local main = if std.isFunction(entry) then entry({arguments}) else entry; {program.expression}"
    )


def _import(program: Program, reading: Reading, importer: str, wanted: str) -> tuple[str, str]:
    if wanted == "tk":
        return "<tk>", _TK
    candidates = (Path(os.path.normpath(Path(folder, wanted))) for folder in (importer, *program.import_paths))
    path = next((path for path in candidates if reading.allows(path) and path.is_file()), None)
    if path is None:
        folders = ", ".join(dict.fromkeys([importer, *program.import_paths]))
        where = "inside the source" if reading.boundary else f"in {folders}"
        raise InputError(f"cannot import {wanted}: there is no such file {where}")
    text = reading.text(path)
    if path.suffix in (".jsonnet", ".libsonnet") and _NEEDS_PRELUDE.search(text):
        text = _PRELUDE % json.dumps(str(path), ensure_ascii=False) + text
    return str(path), text


class _Answer(msgspec.Struct):
    text: str = ""
    error: str = ""
    warnings: list[str] = []
    charts: list[Chart] = []


def _in_child(program: Program, name: str, reading: Reading) -> str:
    request = msgspec.json.encode((program, *(path and str(path) for path in (reading.root, reading.checkout))))
    variables = {"PATH": os.environ.get("PATH", ""), "PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
    command = [sys.executable, "-P", "-m", __name__]
    output = run(command, reading, what=f"{name}: Jsonnet", stdin=request, variables=variables)
    answer = msgspec.json.decode(output, type=_Answer)
    if answer.error:
        raise InputError(reading.values.hidden_in(answer.error))
    reading.warnings += answer.warnings
    reading.charts += answer.charts
    return answer.text


def _serve_parent() -> None:
    program, root, checkout = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[Program, str | None, str | None])
    reading = Reading(Sources([], root=Path(root) if root else None), checkout=Path(checkout) if checkout else None)
    try:
        text = _in_process(program, reading.name(Path(program.entry)), reading)
        answer = _Answer(text, warnings=reading.warnings, charts=reading.charts)
    except InputError as error:
        answer = _Answer(error=str(error))
    sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    _serve_parent()
