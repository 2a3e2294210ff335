"""The commands about the pins of a project's remote sources. None of them reaches a cluster."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import typer

import moorage
from moorage import report
from moorage.cli import options as o
from moorage.cli import session
from moorage.cli.settings import Settings, takes

_GIVEN = {"given": o.Given}
_ENV = {"env": o.PROJECT["env"]}


@takes(o.SELECTION, o.FILE, _ENV, _GIVEN, reads_project=False)
def lock(
    *,
    settings: Settings,
    update: Annotated[bool, o.flag("--update", "Look for newer versions and commits.")] = False,
    output: o.Output = "text",
) -> None:
    """Pin remote sources in moorage.lock.

    It pins the charts, git repositories and URLs of every environment. Existing pins change only with --update, which
    NAME, -L and -e narrow.

    \b
    Examples:
      moorage lock
      moorage lock --update
      moorage lock --update -e staging cert-manager
    """
    if settings.selection and not update:
        raise moorage.InputError("lock takes a NAME only with --update; add --update, or leave out the name")
    report.lines.say_if_slow("Fetching the sources…")
    locked = moorage.lock(update=settings.selection or update, **settings.reading)
    if output == "json":
        session.print_json(report.pins.lock_document(locked))
    else:
        report.lines.stdout().print(report.pins.lock_lines(locked))


@takes(o.SELECTION, o.FILE, _ENV, {key: o.REPOSITORY[key] for key in ("argocd", "flux", "given")}, reads_project=False)
def outdated(
    *,
    settings: Settings,
    exit_code: Annotated[bool, o.flag("--exit-code", "Exit with 3 if there is a newer version.")] = False,
    output: o.Output = "text",
) -> None:
    """List remote sources with their newer versions.

    For each source and environment, it shows the pinned version, the newest that the project file allows, and the
    newest of all. It exits with 1 if a source cannot be checked.

    \b
    Examples:
      moorage outdated
      moorage outdated -e prod --exit-code
      moorage outdated --flux clusters/prod -o json
    """
    report.lines.say_if_slow("Asking for newer versions…")
    sources = moorage.outdated(release=settings.selection, **settings.reading)
    if output == "json":
        session.print_json(report.pins.outdated_document(sources))
    else:
        report.lines.stdout().print(report.pins.outdated_lines(sources))
    if any(each.error for each in sources):
        raise typer.Exit(session.FAILED)
    if exit_code and any(each.is_outdated for each in sources):
        raise typer.Exit(session.CHANGES_FOUND)


@takes(o.SELECTION, o.FILE, _GIVEN, o.ASSUMED, reads_project=False)
def promote(
    *,
    source: Annotated[str, typer.Argument(metavar="FROM", help="The environment whose pins are copied.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="The environment that gets them.")],
    settings: Settings,
    dry_run: Annotated[bool, o.flag("--dry-run", "Show what would change, and leave the lock as it is.")] = False,
    full: o.Full = False,
    output: o.PlanOutput = "text",
    page: o.Report = None,
) -> None:
    """Give one environment the pins of another.

    It changes only moorage.lock, and shows what that changes in the objects. It names what the project file fixes,
    and it therefore cannot move.

    \b
    Examples:
      moorage promote staging prod --dry-run
      moorage promote staging prod web
      moorage promote staging prod -o markdown > pull-request.md
    """
    session.refuse_unwritable(page)
    report.lines.say_if_slow("Reading both environments…")
    promotion = moorage.promote(source, target, release=settings.selection, dry_run=dry_run, **settings.reading)

    def print_result(result: session.AnyResult, output: str, *, full: bool) -> None:
        if output == "json":
            session.print_json(report.pins.promotion_document(promotion))
            return
        session.print_result(result, output, full=full)
        screen = report.lines.stdout() if output == "text" else report.lines.stderr()
        screen.print(report.pins.promotion_lines(promotion))

    session.show_comparison(promotion, partial(session.show, output=output, page=page, full=full, printer=print_result))
