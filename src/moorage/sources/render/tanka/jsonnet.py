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
from moorage.sources.fetch.snapshot import StandIns
from moorage.sources.files import Tree
from moorage.sources.process import Runner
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
    stand_ins: StandIns | None = None  # if this is set, what its charts generate has stand-ins


class Evaluation(msgspec.Struct):
    text: str = ""
    charts: list[Chart] = []  # those that the program rendered
    error: str = ""  # in place of the others, from a child process


def evaluate(program: Program, runner: Runner, shifts: int = 0) -> tuple[Any, list[Chart]]:
    """Returns the program's value, and the charts that it rendered."""
    name = runner.tree.name(Path(program.entry))
    is_limited = runner.tree.is_confined or runner.time_limit is not None
    found = _in_child(program, name, runner, shifts) if is_limited else _in_process(program, name, runner, shifts)
    count_values(found.text, runner.budget, name)
    try:
        value = next(json_values(found.text))[0]
    except RecursionError:
        raise limits.too_deep(name) from None
    if limits.depth(value) > limits.MAX_DEPTH:
        raise limits.too_deep(name)
    return value, found.charts


def _in_process(program: Program, name: str, runner: Runner, shifts: int) -> Evaluation:
    try:
        import rjsonnet

        from moorage.sources.render.tanka.natives import natives
    except ImportError:
        raise InputError(
            f'{name} needs the jsonnet extra: in moorage\'s folder, run pip install ".[jsonnet]"'
        ) from None
    charts: list[Chart] = []
    try:
        text = rjsonnet.evaluate_snippet(
            "<moorage>",
            _snippet(program),
            ext_vars=program.ext_str | {f"tla:{key}": value for key, value in program.tla_str.items()},
            ext_codes=program.ext_code | {f"tla:{key}": value for key, value in program.tla_code.items()},
            import_callback=partial(_import, program, runner),
            native_callbacks=natives(runner, charts, shifts, program.stand_ins),
        )
    except RuntimeError as error:
        lines = [line for line in str(error).replace("InputError: ", "").splitlines() if "<moorage>" not in line]
        raise runner.failure(f"{name}: Jsonnet", "\n".join(list(dict.fromkeys(lines))[:_MAX_TRACE])) from None
    runner.budget.count_bytes(len(text), name)
    return Evaluation(text, charts)


def _snippet(program: Program) -> str:
    names = program.tla_str | program.tla_code
    if invalid := [name for name in names if not (name.isidentifier() and name.isascii())]:
        raise InputError(f"{invalid[0]!r} cannot be the name of a top-level argument")
    arguments = ", ".join(f"{name}=std.extVar('tla:{name}')" for name in names)
    return (
        f"local entry = import {json.dumps(program.entry, ensure_ascii=False)};"
        f"local main = if std.isFunction(entry) then entry({arguments}) else entry; {program.expression}"
    )


def _import(program: Program, runner: Runner, importer: str, wanted: str) -> tuple[str, str]:
    if wanted == "tk":
        return "<tk>", _TK
    candidates = (Path(os.path.normpath(Path(folder, wanted))) for folder in (importer, *program.import_paths))
    path = next((path for path in candidates if runner.tree.allows(path) and _is_file(path)), None)
    if path is None:
        folders = ", ".join(dict.fromkeys([importer, *program.import_paths]))
        where = "inside the source" if runner.tree.top else f"in {folders}"
        raise InputError(f"cannot import {wanted}: there is no such file {where}")
    text = runner.tree.text(path, runner.budget)
    if path.suffix in (".jsonnet", ".libsonnet") and _NEEDS_PRELUDE.search(text):
        text = _PRELUDE % json.dumps(str(path), ensure_ascii=False) + text
    return str(path), text


def _is_file(path: Path) -> bool:
    """A link to nowhere counts, or a file of the same name further down the search path would take its place."""
    return os.path.lexists(path) and not path.is_dir()


def _in_child(program: Program, name: str, runner: Runner, shifts: int) -> Evaluation:
    request = msgspec.json.encode((program, runner.tree, shifts), enc_hook=str)
    variables = {"PATH": os.environ.get("PATH", ""), "PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
    command = [sys.executable, "-P", "-m", __name__]
    output = runner.run(command, what=f"{name}: Jsonnet", stdin=request, variables=variables)
    if (answer := msgspec.json.decode(output, type=Evaluation)).error:
        raise InputError(runner.hide(answer.error))
    return answer


def _serve_parent() -> None:
    request = sys.stdin.buffer.read()
    program, tree, shifts = msgspec.json.decode(request, type=tuple[Program, Tree, int], dec_hook=lambda _, x: Path(x))
    try:
        answer = _in_process(program, tree.name(Path(program.entry)), Runner(tree), shifts)
    except InputError as error:
        answer = Evaluation(error=str(error))
    sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    _serve_parent()
