"""`status --watch`: the whole table once, then each change."""

import asyncio
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NoReturn

import typer

import moorage
from moorage.cli import session
from moorage.report import document, lines, tables


def follow(results: AsyncIterator[moorage.Result], *, output: str, report: Path | None) -> NoReturn:
    """JSON comes as one document a line. The report always shows the latest state."""
    if report:
        session.refuse_unwritable(report)
    asyncio.run(_follow(results, output, report))
    raise typer.Exit


async def _follow(results: AsyncIterator[moorage.Result], output: str, report: Path | None) -> None:
    screen = lines.stdout()
    last: moorage.Result | None = None
    async for result in results:
        session.warn(text for text in result.warnings if not last or text not in last.warnings)
        if output == "json":
            screen.write(document.to_json(document.result_document(result), indent=0))
        elif last:
            screen.print(tables.change_lines(last, result, time.strftime("%H:%M:%S")))
        else:
            screen.print(tables.status_lines(result))
        if report:
            session.write_report(result, report)
        if screen.closed:
            return
        last = result
