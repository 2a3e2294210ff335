"""The commands that only read a cluster."""

from typing import Annotated, Literal

import moorage
from moorage.cli import options as o
from moorage.cli import session
from moorage.cli.offline import print_objects
from moorage.cli.settings import Settings
from moorage.report import lines


def plan(
    *,
    name: o.Name = None,
    source: o.Source,
    shape: o.Shape,
    access: o.Access,
    part: o.Part,
    pace: o.Pace,
    judging: o.Judging,
    ownership: o.Ownership,
    conformance: o.Conformance,
    exit_code: Annotated[bool, o.flag("Options", "--exit-code", None, "Exit with 3 if there are changes.")] = False,
    full: Annotated[bool, o.flag("Options", "--full", None, "Show new objects in full.")] = False,
    output: Annotated[
        Literal["text", "json", "markdown"], o.flag("Options", "-o --output", "FORMAT", "text, json or markdown.")
    ] = "text",
    report: o.Report = None,
    project: o.ProjectFile = None,
) -> None:
    """Show what apply would do, field by field (also: diff).

    \b
    Examples:
      moorage plan shop -f deploy/
      moorage plan shop -f deploy/ --exit-code -o markdown > comment.md
    """
    settings = Settings(project, shape, access, part, pace, judging, ownership, conformance)
    release, sources = settings.name(name), settings.sources(source)
    session.show(
        lambda on_event: moorage.plan(release, sources, on_event=on_event, **settings.options),
        output=output,
        report=report,
        full=full,
        if_changed=session.CHANGES_FOUND if exit_code else 0,
    )


def status(
    *,
    name: o.Name = None,
    source: o.Source,
    shape: o.Shape,
    access: o.Access,
    part: o.Part,
    pace: o.Pace,
    judging: o.Judging,
    conformance: o.Conformance,
    watch: Annotated[bool, o.flag("Options", "-w --watch", None, "Go on printing changes until Ctrl-C.")] = False,
    output: o.Output = "text",
    report: o.Report = None,
    project: o.ProjectFile = None,
) -> None:
    """Show each object's state, and any drift.

    Objects are compared with the last revision, or with the sources given by -f. Exits with 1 unless all are settled.

    \b
    Examples:
      moorage status shop --watch
      moorage status shop -f deploy/ -o json
    """
    settings = Settings(project, shape, access, part, pace, judging, conformance)
    release, sources = settings.name(name), settings.sources(source) if source.paths else None
    if watch:
        from moorage.cli.watch import follow

        follow(moorage.aio.watch(release, sources, **settings.options), output=output, report=report)
    session.show(
        lambda on_event: moorage.status(release, sources, on_event=on_event, **settings.options),
        output=output,
        report=report,
    )


def releases(
    *,
    all_namespaces: Annotated[bool, o.flag("Options", "-A --all-namespaces", None, "Look everywhere.")] = False,
    access: o.Access,
    output: o.Output = "text",
    project: o.ProjectFile = None,
) -> None:
    """List releases.

    \b
    Examples:
      moorage list -n shop
      moorage list -A -o json
    """
    from moorage.report.display import Display
    from moorage.report.tables import release_lines

    options = Settings(project, access).options
    found = moorage.releases(all_namespaces=all_namespaces, on_event=Display(lines.stderr()), **options)
    if output == "json":
        session.print_json({"releases": found})
    elif found:
        lines.stdout().print(release_lines(found))
    else:
        lines.stderr().print(
            [("No releases." if all_namespaces else "No releases here; -A looks in every namespace.",)]
        )


def history(*, name: o.Name = None, access: o.Access, output: o.Output = "text", project: o.ProjectFile = None) -> None:
    """List a release's revisions: who, when, and what changed.

    \b
    Example:
      moorage history shop
    """
    from moorage.report.tables import history_lines

    settings = Settings(project, access)
    revisions = moorage.history(settings.name(name), **settings.options)
    if output == "json":
        session.print_json({"revisions": revisions})
    else:
        lines.stdout().print(history_lines(revisions))


def show(
    *,
    name: o.Name = None,
    revision: o.Number = None,
    access: o.Access,
    output: o.Syntax = "yaml",
    project: o.ProjectFile = None,
) -> None:
    """Print a revision's objects, with Secrets masked.

    \b
    Examples:
      moorage show shop
      diff <(moorage show shop 3) <(moorage show shop 4)
    """
    settings = Settings(project, access)
    print_objects(moorage.show(settings.name(name), revision, **settings.options), output)
