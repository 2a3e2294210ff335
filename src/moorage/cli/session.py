"""Running one operation for a command: its progress, its result, its report and its exit code."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

import moorage
from moorage import report

if TYPE_CHECKING:
    AnyResult = moorage.Result | moorage.ProjectResult

FAILED = 1
REFUSED = 2
CHANGES_FOUND = 3
INTERRUPTED = 130


def show(
    run: Callable[..., AnyResult],
    *,
    project: moorage.Project | None = None,
    output: str = "text",
    page: Path | None = None,
    full: bool = False,
    if_changed: int = 0,
    printer: Callable[..., None] | None = None,
) -> NoReturn:
    """Call `run` with a listener as `on_event`, print what it returns, and exit."""
    refuse_unwritable(page)
    screen = report.lines.stderr()
    display: Any = report.display.ProjectDisplay(screen, project) if project else report.display.Display(screen)
    try:
        result = run(on_event=display)
    except KeyboardInterrupt:
        if not (result := display.result):
            say("Interrupted before any object was changed.")
            if output == "json":
                print_json({"interrupted": True, "releases" if project else "objects": []})
            raise typer.Exit(INTERRUPTED) from None
    finally:
        display.stop()
    display.conclude(result)
    (printer or print_result)(result, output, full=full)
    if page:
        write_report(result, page)
        say(f"The report is in {page}")
    if result.interrupted:
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(FAILED if not result.ok else if_changed if result.changed else 0)


def show_comparison(found: moorage.ProjectResult, finish: Callable[..., NoReturn]) -> NoReturn:
    """Pass a result that no cluster had a part in to `finish`, which is `show` with the command's flags."""
    if found.standalone:
        finish(lambda on_event: found.releases[0])
    contexts = tuple(dict.fromkeys(each.context for each in found.releases))
    finish(lambda on_event: found, project=moorage.Project(releases_on=lambda _: (), stages=(contexts,)))


def follow(results: AsyncIterator[AnyResult], *, output: str, page: Path | None) -> NoReturn:
    """Print the whole status once, then each change. JSON comes as one document a line; the report shows the latest."""
    import asyncio

    refuse_unwritable(page)
    asyncio.run(_follow(results, output, page))
    raise typer.Exit


async def _follow(results: AsyncIterator[AnyResult], output: str, page: Path | None) -> None:
    screen = report.lines.stdout()
    last: Any = None
    said: Sequence[str] = ()
    async for result in results:
        remarks = result.warnings if isinstance(result, moorage.Result) else report.clusters.remarks(result)
        warn(text for text in remarks if text not in said)
        if output == "json":
            screen.write(report.document.to_json(report.document.result_document(result), indent=0))
        elif not last:
            screen.print(_lines(result))
        elif isinstance(result, moorage.Result):
            screen.print(report.tables.change_lines(last, result, time.strftime("%H:%M:%S")))
        else:
            screen.print(report.project.change_lines(last, result, time.strftime("%H:%M:%S")))
        if page:
            write_report(result, page)
        if screen.closed:
            return
        last, said = result, remarks


def print_result(result: AnyResult, output: str, *, full: bool = False) -> None:
    screen = report.lines.stdout()
    if output == "json":
        print_json(report.document.result_document(result))
    elif output == "markdown":
        screen.write(report.markdown.plan_markdown(result, full=full))
    else:
        screen.print(_lines(result, full=full))


def _lines(result: AnyResult, *, full: bool = False) -> Iterable[report.lines.Line]:
    if isinstance(result, moorage.ProjectResult):
        return report.project.result_lines(result, full=full)
    if result.command == "plan":
        return report.plan.plan_lines(result, full=full)
    if result.command in ("status", "health"):
        return report.tables.status_lines(result)
    return report.summary.summary_lines(result)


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


def refuse_unwritable(page: Path | None, what: str = "report") -> None:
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
    raise moorage.InputError(f"cannot write the {what} to {page}: {cause}")


def write_report(result: AnyResult, page: Path) -> None:
    try:
        page.write_text(report.html.page(result), encoding="utf-8")
    except OSError as error:  # too late to call it a refusal
        report.lines.stderr().print(report.words.error(f"cannot write the report to {page}: {error.strerror}"))
        raise typer.Exit(FAILED) from None
