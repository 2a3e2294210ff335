"""Running one operation for a command: its progress, its result, its report and its exit code."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

import moorage
from moorage.report import lines

if TYPE_CHECKING:
    from moorage.report.display import Display

FAILED = 1
REFUSED = 2
CHANGES_FOUND = 3
INTERRUPTED = 130


def show(
    run: Callable[[Display], moorage.Result],
    *,
    output: str = "text",
    report: Path | None = None,
    full: bool = False,
    if_changed: int = 0,
) -> NoReturn:
    """Call `run` with a listener for its events, print what it returns, and exit."""
    from moorage.report import words
    from moorage.report.display import Display

    if report:
        refuse_unwritable(report)
    display = Display(lines.stderr())
    try:
        result = run(display)
    except KeyboardInterrupt:
        if not display.result:
            stop_early(output)
        result = display.result
    finally:
        display.stop()
    display.warn(*result.warnings)
    if result.error:
        display.screen.print(words.error(result.error))
    print_result(result, output, full=full)
    if report:
        write_report(result, report)
        display.screen.print([(f"The report is in {report}",)])
    if result.interrupted:
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(FAILED if not result.ok else if_changed if result.changed else 0)


def print_result(result: moorage.Result, output: str, *, full: bool = False) -> None:
    from moorage.report import document, markdown, plan, summary, tables

    screen = lines.stdout()
    if output == "json":
        screen.write(document.to_json(document.result_document(result)))
    elif output == "markdown":
        screen.write(markdown.plan_markdown(result, full=full))
    elif result.command == "plan":
        screen.print(plan.plan_lines(result, full=full))
    elif result.command in ("status", "health"):
        screen.print(tables.status_lines(result))
    else:
        screen.print(summary.summary_lines(result))


def print_json(value: Any) -> None:
    from moorage.report.document import to_json

    lines.stdout().write(to_json(value))


def warn(messages: Iterable[str]) -> None:
    from moorage.report.words import warning

    lines.stderr().print(line for message in messages for line in warning(message))


def stop_early(output: str) -> NoReturn:
    lines.stderr().print([("Interrupted before any object was changed.",)])
    if output == "json":
        print_json({"interrupted": True, "objects": []})
    raise typer.Exit(INTERRUPTED)


def refuse_unwritable(report: Path) -> None:
    if report.is_dir():
        cause = "it is a folder"
    elif not report.parent.is_dir():
        cause = f"there is no folder {report.parent}"
    elif not os.access(report if report.exists() else report.parent, os.W_OK):
        cause = "permission denied"
    else:
        return
    raise moorage.InputError(f"cannot write the report to {report}: {cause}")


def write_report(result: moorage.Result, report: Path) -> None:
    from moorage.report import html, words

    try:
        report.write_text(html.page(result), encoding="utf-8")
    except OSError as error:  # too late to call it a refusal
        lines.stderr().print(words.error(f"cannot write the report to {report}: {error.strerror}"))
        raise typer.Exit(FAILED) from None
