"""The commands that change a cluster."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import moorage
from moorage.cli import options as o
from moorage.cli.consent import asking
from moorage.cli.session import show
from moorage.cli.settings import Settings, pairs

if TYPE_CHECKING:
    from moorage.report.display import Display


def apply(
    *,
    name: o.Name = None,
    source: o.Source,
    shape: o.Shape,
    access: o.Access,
    part: o.Part,
    pace: o.Pace,
    waiting: o.Waiting,
    judging: o.Judging,
    ownership: o.Ownership,
    conformance: o.Conformance,
    yes: o.Yes = False,
    output: o.Output = "text",
    report: o.Report = None,
    project: o.ProjectFile = None,
    ending: o.Ending,
) -> None:
    """Deploy a release, wait until it is ready, and prune.

    \b
    Examples:
      moorage apply shop -f deploy/ -n shop --create-namespace
      moorage apply shop -f chart/ --values prod.yaml --on-failure rollback
      moorage apply shop -f deploy/ -t 'deployment/web' --report run.html
    """
    settings = Settings(project, shape, access, part, pace, waiting, judging, ownership, conformance, ending)
    release, sources = settings.name(name), settings.sources(source)
    _change(lambda **options: moorage.apply(release, sources, **options), settings, yes, output, report, source)


def run(
    *,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The release.")],
    flow: Annotated[str, typer.Argument(metavar="FLOW", help="An exported flow.")],
    args: Annotated[o.Texts, o.flag("Flow", "--arg", "KEY=VALUE", "An argument of the flow. Repeats.")] = None,
    replicas: Annotated[o.Text, o.flag("Flow", "--replicas", "COUNT", "3, +1 or -2. Default: at least one.")] = None,
    source: o.Source,
    shape: o.Shape,
    access: o.Access,
    pace: o.Pace,
    waiting: o.Waiting,
    judging: o.Judging,
    ownership: o.Ownership,
    conformance: o.Conformance,
    yes: o.Yes = False,
    output: o.Output = "text",
    report: o.Report = None,
    project: o.ProjectFile = None,
    ending: o.Ending,
) -> None:
    """Run or scale a flow.

    \b
    Examples:
      moorage run etcd member -f graph/ --replicas=3
      moorage run etcd member -f graph/ --replicas=-1 --arg zone=b
    """
    settings = Settings(project, shape, access, pace, waiting, judging, ownership, conformance, ending)
    settings.options |= {"args": pairs("--arg", args or ()), "replicas": replicas}
    sources = settings.sources(source)
    _change(lambda **options: moorage.run_flow(name, flow, sources, **options), settings, yes, output, report, source)


def rollback(
    *,
    name: o.Name = None,
    revision: o.Number = None,
    access: o.Access,
    pace: o.Pace,
    waiting: o.Waiting,
    judging: o.Judging,
    ownership: o.Ownership,
    yes: o.Yes = False,
    output: o.Output = "text",
    report: o.Report = None,
    project: o.ProjectFile = None,
    ending: o.Ending,
) -> None:
    """Go back to an earlier revision.

    Without a number, that is the previous good one.

    \b
    Examples:
      moorage rollback shop
      moorage rollback shop 3 --yes
    """
    settings = Settings(project, access, pace, waiting, judging, ownership, ending)
    _change(lambda **options: moorage.rollback(settings.name(name), revision, **options), settings, yes, output, report)


def delete(
    *,
    name: o.Name = None,
    orphan: Annotated[bool, o.flag("Options", "--orphan", None, "Leave the objects; only stop managing them.")] = False,
    no_hooks: Annotated[bool, o.flag("Options", "--no-hooks", None, "Run no pre-delete or post-delete hook.")] = False,
    access: o.Access,
    part: o.Part,
    pace: o.Pace,
    waiting: o.Waiting,
    yes: o.Yes = False,
    output: o.Output = "text",
    report: o.Report = None,
    project: o.ProjectFile = None,
) -> None:
    """Remove a release, in reverse order.

    That includes its volumes, which are named first.

    \b
    Examples:
      moorage delete shop -n shop
      moorage delete shop --orphan
    """
    settings = Settings(project, access, part, pace, waiting)
    settings.options |= {"orphan": orphan, "hooks": not no_hooks}
    _change(lambda **options: moorage.delete(settings.name(name), **options), settings, yes, output, report)


def _change(
    operation: "Callable[..., moorage.Result]",
    settings: Settings,
    yes: bool,
    output: str,
    report: Path | None,
    source: o.Source | None = None,
) -> None:
    def perform(display: "Display") -> moorage.Result:
        with asking(display, yes=yes, piped="-" in ((source and source.paths) or ())) as confirm:
            return operation(on_event=display, confirm=confirm, **settings.options)

    show(perform, output=output, report=report)
