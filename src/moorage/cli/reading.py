"""The commands that only read a cluster."""

from functools import partial
from typing import Annotated, Literal

import moorage
from moorage import report
from moorage.cli import options as o
from moorage.cli import session
from moorage.cli.settings import Settings, takes


@takes(o.SOURCE, o.SHAPE, o.ACCESS, o.PART, o.PACE, o.JUDGING, o.OWNERSHIP, o.CONFORMANCE, o.PROJECT)
def plan(
    *,
    name: o.Name = None,
    settings: Settings,
    exit_code: Annotated[bool, o.flag("--exit-code", "Exit with 3 if there are changes.")] = False,
    full: Annotated[bool, o.flag("--full", "Show new objects in full.")] = False,
    output: Annotated[
        Literal["text", "json", "markdown"], o.flag("-o --output FORMAT", "text, json or markdown.")
    ] = "text",
    page: o.Report = None,
) -> None:
    """Show what apply would do, field by field (also: diff).

    \b
    Examples:
      moorage plan shop -f deploy/
      moorage plan shop -f deploy/ --exit-code -o markdown > comment.md
    """
    call = partial(moorage.plan, settings.name(name), settings.sources(), **settings.options)
    session.show(call, output=output, page=page, full=full, if_changed=session.CHANGES_FOUND if exit_code else 0)


@takes(o.SOURCE, o.SHAPE, o.ACCESS, o.PART, o.PACE, o.JUDGING, o.CONFORMANCE, o.PROJECT)
def status(
    *,
    name: o.Name = None,
    settings: Settings,
    watch: Annotated[bool, o.flag("-w --watch", "Go on printing changes until Ctrl-C.")] = False,
    output: o.Output = "text",
    page: o.Report = None,
) -> None:
    """Show each object's state, and any drift.

    Objects are compared with the last revision, or with the sources given by -f. Exits with 1 unless all are settled.

    \b
    Examples:
      moorage status shop --watch
      moorage status shop -f deploy/ -o json
    """
    release, sources = settings.name(name), settings.sources() if settings.paths else None
    if watch:
        session.follow(moorage.aio.watch(release, sources, **settings.options), output=output, page=page)
    session.show(partial(moorage.status, release, sources, **settings.options), output=output, page=page)


@takes(o.ACCESS, o.PROJECT)
def releases(
    *,
    all_namespaces: Annotated[bool, o.flag("-A --all-namespaces", "Look everywhere.")] = False,
    settings: Settings,
    output: o.Output = "text",
) -> None:
    """List releases.

    \b
    Examples:
      moorage list -n shop
      moorage list -A -o json
    """
    display = report.display.Display(report.lines.stderr())
    found = moorage.releases(all_namespaces=all_namespaces, on_event=display, **settings.options)
    if output == "json":
        session.print_json({"releases": found})
    elif found:
        report.lines.stdout().print(report.tables.release_lines(found))
    else:
        session.say("No releases." if all_namespaces else "No releases here; -A looks in every namespace.")


@takes(o.ACCESS, o.PROJECT)
def history(*, name: o.Name = None, settings: Settings, output: o.Output = "text") -> None:
    """List a release's revisions: who, when, and what changed.

    \b
    Example:
      moorage history shop
    """
    revisions = moorage.history(settings.name(name), **settings.options)
    if output == "json":
        session.print_json({"revisions": revisions})
    else:
        report.lines.stdout().print(report.tables.history_lines(revisions))


@takes(o.ACCESS, o.PROJECT)
def show(*, name: o.Name = None, revision: o.Number = None, settings: Settings, output: o.Syntax = "yaml") -> None:
    """Print a revision's objects, with Secrets masked.

    \b
    Examples:
      moorage show shop
      diff <(moorage show shop 3) <(moorage show shop 4)
    """
    session.print_objects(moorage.show(settings.name(name), revision, **settings.options), output)
