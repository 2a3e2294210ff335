"""The commands that check definitions."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Annotated, Literal, NoReturn

import typer

import moorage
from moorage import report
from moorage.cli import options as o
from moorage.cli import session
from moorage.cli.groups import takes
from moorage.cli.settings import Settings


@takes(o.Source, o.Placing, o.Project)
def lint(
    *,
    files: Annotated[o.Texts, typer.Argument(metavar="[SRC]...", help="More sources, as with -f.")] = None,
    settings: Settings,
    fix: Annotated[bool, o.flag("Options", "--fix", None, "Strip status and server-set metadata in place.")] = False,
    each_file: Annotated[
        bool, o.flag("Options", "--each-file", None, "Check files one by one, skipping all but plain manifests.")
    ] = False,
    output: Annotated[
        Literal["text", "json", "sarif"], o.flag("Options", "-o --output", "FORMAT", "text, json or sarif.")
    ] = "text",
) -> None:
    """Check definitions, without a cluster.

    Exits with 1 if errors remain. Warnings alone pass.

    \b
    Examples:
      moorage lint -f deploy/
      moorage lint --fix exported.yaml
      moorage lint -f deploy/ -o sarif > lint.sarif
    """
    sources = settings.sources(*files or ())
    check = moorage.fix if fix else moorage.lint
    found = check(sources, name=settings.name(None, default="release"), each_file=each_file, **settings.options)
    if output == "text":
        report.lines.stdout().print([*report.findings.finding_lines(found), report.findings.summary_line(found)])
    else:
        as_document = report.findings.sarif_document if output == "sarif" else report.findings.findings_document
        session.print_json(as_document(found))
    _exit(found)


def fn() -> None:
    """Clean and check a ResourceList, as a KRM function.

    It reads standard input, writes the list with its results to standard output, and exits with 1 on errors.

    \b
    Example:
      kpt fn eval deploy/ --exec "moorage fn"
    """
    if sys.stdin.isatty():
        raise moorage.InputError("fn reads a ResourceList from standard input; to check files, use moorage lint")
    reply, found = moorage.run_function(sys.stdin.buffer.read())
    report.lines.stdout().write(reply)
    # kustomize drops the results, and shows only this.
    report.lines.stderr().print(report.findings.finding_lines([each for each in found if not each.fixed]))
    _exit(found)


def _exit(found: Sequence[moorage.Finding]) -> NoReturn:
    raise typer.Exit(session.FAILED if any(each.severity == "error" and not each.fixed for each in found) else 0)
