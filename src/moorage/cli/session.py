"""Running one operation for a command: its progress, its result, its report and its exit code."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

import typer

import moorage
from moorage import report

FAILED = 1
REFUSED = 2
CHANGES_FOUND = 3
INTERRUPTED = 130


def show(
    run: Callable[..., moorage.Result],
    *,
    output: str = "text",
    page: Path | None = None,
    full: bool = False,
    if_changed: int = 0,
) -> NoReturn:
    """Call `run` with a listener as `on_event`, print what it returns, and exit."""
    refuse_unwritable(page)
    display = report.display.Display(report.lines.stderr())
    try:
        result = run(on_event=display)
    except KeyboardInterrupt:
        if not display.result:
            say("Interrupted before any object was changed.")
            if output == "json":
                print_json({"interrupted": True, "objects": []})
            raise typer.Exit(INTERRUPTED) from None
        result = display.result
    finally:
        display.stop()
    display.warn(*result.warnings)
    if result.error:
        display.screen.print(report.words.error(result.error))
    print_result(result, output, full=full)
    if page:
        write_report(result, page)
        say(f"The report is in {page}")
    if result.interrupted:
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(FAILED if not result.ok else if_changed if result.changed else 0)


def follow(results: AsyncIterator[moorage.Result], *, output: str, page: Path | None) -> NoReturn:
    """The whole status once, then each change. JSON comes as one document a line; the report shows the latest."""
    import asyncio

    refuse_unwritable(page)
    asyncio.run(_follow(results, output, page))
    raise typer.Exit


async def _follow(results: AsyncIterator[moorage.Result], output: str, page: Path | None) -> None:
    screen = report.lines.stdout()
    last: moorage.Result | None = None
    async for result in results:
        warn(text for text in result.warnings if not last or text not in last.warnings)
        if output == "json":
            screen.write(report.document.to_json(report.document.result_document(result), indent=0))
        elif last:
            screen.print(report.tables.change_lines(last, result, time.strftime("%H:%M:%S")))
        else:
            screen.print(report.tables.status_lines(result))
        if page:
            write_report(result, page)
        if screen.closed:
            return
        last = result


def print_result(result: moorage.Result, output: str, *, full: bool = False) -> None:
    screen = report.lines.stdout()
    if output == "json":
        print_json(report.document.result_document(result))
    elif output == "markdown":
        screen.write(report.markdown.plan_markdown(result, full=full))
    elif result.command == "plan":
        screen.print(report.plan.plan_lines(result, full=full))
    elif result.command in ("status", "health"):
        screen.print(report.tables.status_lines(result))
    else:
        screen.print(report.summary.summary_lines(result))


def print_objects(manifest: moorage.Manifest, output: str) -> None:
    if output == "json":
        print_json({"apiVersion": "v1", "kind": "List", "items": list(manifest)})
    else:
        report.lines.stdout().write(moorage.to_yaml(manifest))


def print_json(value: Any) -> None:
    report.lines.stdout().write(report.document.to_json(value))


def warn(messages: Iterable[str]) -> None:
    report.lines.stderr().print(line for message in messages for line in report.words.warning(message))


def say(*texts: str) -> None:
    report.lines.stderr().print((text,) for text in texts)


def refuse_unwritable(page: Path | None) -> None:
    if not page:
        return
    if page.is_dir():
        cause = "it is a folder"
    elif not page.parent.is_dir():
        cause = f"there is no folder {page.parent}"
    elif not os.access(page if page.exists() else page.parent, os.W_OK):
        cause = "permission denied"
    else:
        return
    raise moorage.InputError(f"cannot write the report to {page}: {cause}")


def write_report(result: moorage.Result, page: Path) -> None:
    try:
        page.write_text(report.html.page(result), encoding="utf-8")
    except OSError as error:  # too late to call it a refusal
        report.lines.stderr().print(report.words.error(f"cannot write the report to {page}: {error.strerror}"))
        raise typer.Exit(FAILED) from None
