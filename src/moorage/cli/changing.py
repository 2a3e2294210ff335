"""The commands that change a cluster."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import moorage
from moorage import report
from moorage.cli import options as o
from moorage.cli.consent import asking
from moorage.cli.groups import takes
from moorage.cli.session import show
from moorage.cli.settings import Settings, pairs


@takes(o.Source, o.Shape, o.Access, o.Part, *o.RUNNING, o.Conformance, o.Project, o.Ending)
def apply(
    *, name: o.Name = None, settings: Settings, yes: o.Yes = False, output: o.Output = "text", page: o.Report = None
) -> None:
    """Deploy a release, wait until it is ready, and prune.

    \b
    Examples:
      moorage apply shop -f deploy/ -n shop --create-namespace
      moorage apply shop -f chart/ --values prod.yaml --on-failure rollback
      moorage apply shop -f deploy/ -t 'deployment/web' --report run.html
    """
    _change(partial(moorage.apply, settings.name(name), settings.sources()), settings, yes, output, page)


@takes(o.Source, o.Shape, o.Access, *o.RUNNING, o.Conformance, o.Project, o.Ending)
def run(
    *,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The release.")],
    flow: Annotated[str, typer.Argument(metavar="FLOW", help="An exported flow.")],
    args: Annotated[o.Texts, o.flag("Flow", "--arg", "KEY=VALUE", "An argument of the flow. Repeats.")] = None,
    replicas: Annotated[o.Text, o.flag("Flow", "--replicas", "COUNT", "3, +1 or -2. Default: at least one.")] = None,
    settings: Settings,
    yes: o.Yes = False,
    output: o.Output = "text",
    page: o.Report = None,
) -> None:
    """Run or scale a flow.

    \b
    Examples:
      moorage run etcd member -f graph/ --replicas=3
      moorage run etcd member -f graph/ --replicas=-1 --arg zone=b
    """
    settings.options |= {"args": pairs("--arg", args or ()), "replicas": replicas}
    _change(partial(moorage.run_flow, name, flow, settings.sources()), settings, yes, output, page)


@takes(o.Access, *o.RUNNING, o.Project, o.Ending)
def rollback(
    *,
    name: o.Name = None,
    revision: o.Number = None,
    settings: Settings,
    yes: o.Yes = False,
    output: o.Output = "text",
    page: o.Report = None,
) -> None:
    """Go back to an earlier revision.

    Without a number, that is the previous good one.

    \b
    Examples:
      moorage rollback shop
      moorage rollback shop 3 --yes
    """
    _change(partial(moorage.rollback, settings.name(name), revision), settings, yes, output, page)


@takes(o.Access, o.Part, o.Pace, o.Waiting, o.Project)
def delete(
    *,
    name: o.Name = None,
    orphan: Annotated[bool, o.flag("Options", "--orphan", None, "Leave the objects; only stop managing them.")] = False,
    no_hooks: Annotated[bool, o.flag("Options", "--no-hooks", None, "Run no pre-delete or post-delete hook.")] = False,
    settings: Settings,
    yes: o.Yes = False,
    output: o.Output = "text",
    page: o.Report = None,
) -> None:
    """Remove a release, in reverse order.

    That includes its volumes, which are named first.

    \b
    Examples:
      moorage delete shop -n shop
      moorage delete shop --orphan
    """
    settings.options |= {"orphan": orphan, "hooks": not no_hooks}
    _change(partial(moorage.delete, settings.name(name)), settings, yes, output, page)


@takes(o.Access, o.Part, o.Pace, o.Project)
def test(*, name: o.Name = None, settings: Settings, output: o.Output = "text", page: o.Report = None) -> None:
    """Run the release's Helm test hooks.

    They run one at a time. Exits with 1 at the first that fails, and shows its last log lines.

    \b
    Examples:
      moorage test shop
      moorage test shop -t 'pod/.*-connection'
    """
    _change(partial(moorage.test, settings.name(name)), settings, True, output, page)


def _change(call: Callable[..., moorage.Result], settings: Settings, yes: bool, output: str, page: Path | None) -> None:
    def perform(on_event: report.display.Display) -> moorage.Result:
        with asking(on_event, yes=yes, piped="-" in settings.paths) as confirm:
            return call(on_event=on_event, confirm=confirm, **settings.options)

    show(perform, output=output, page=page)
