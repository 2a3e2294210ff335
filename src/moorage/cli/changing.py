"""The commands that change a cluster. On a terminal, each shows its plan and asks first."""

from __future__ import annotations

import os
import select
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import moorage
from moorage import report
from moorage.cli import options as o
from moorage.cli.session import show
from moorage.cli.settings import Settings, pairs, takes

Confirm = Callable[[Any], bool]  # takes a Result or a ProjectResult
DryRun = Annotated[bool, o.flag("--dry-run", "Only show the plan.")]


@takes(o.SELECTION, o.SOURCE, o.SHAPE, o.ACCESS, o.PART, o.DEPLOYING, o.PRUNING, o.CONFORMANCE, o.REGENERATING)
def apply(
    *,
    settings: Settings,
    plan: Annotated[Path | None, o.flag("--plan FILE", "Apply a saved plan, unless it is stale.")] = None,
    hand_over: o.HandOver = False,
) -> None:
    """Deploy a release or a project.

    It creates and updates objects in dependency order, waits until they are ready, and then prunes those that the
    sources no longer define.

    \b
    Examples:
      moorage apply shop -f deploy/ -n shop --create-namespace
      moorage apply shop -f chart/ --values prod.yaml --on-failure rollback
      moorage apply shop -f deploy/ -t 'deployment/web' --report run.html
      moorage apply -e prod         every release of moorage.yaml, stage by stage
      moorage apply db 'web-*' -e prod    some of them
      moorage apply -L tier=front --with-needs -e prod
      moorage apply -e prod --prune-releases
      moorage apply -e prod --plan prod.plan
      moorage apply --argocd root.yaml --hand-over
    """
    if plan:
        settings.options |= {"plan": plan, "yes": True}
    if project := settings.project(hand_over=hand_over):
        _change(partial(moorage.apply_project, project, hand_over=hand_over), settings, project)
    release = settings.release(settings.name)
    _change(partial(moorage.apply, release, settings.sources(release)), settings)


@takes(o.SOURCE, o.SHAPE, o.ACCESS, o.DEPLOYING, o.CONFORMANCE)
def run(
    *,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The release.")],
    flow: Annotated[str, typer.Argument(metavar="FLOW", help="The name of an exported flow.")],
    args: Annotated[o.Texts, o.flag("--arg KEY=VALUE", "An argument of the flow. Repeats.", "Flow")] = None,
    replicas: Annotated[
        o.Text,
        o.flag(
            "--replicas COUNT", "How many replicas to have (3), add (+1) or remove (-2). Default: at least one.", "Flow"
        ),
    ] = None,
    settings: Settings,
) -> None:
    """Run or scale a flow.

    \b
    Examples:
      moorage run etcd member -f graph/ --replicas=3
      moorage run etcd member -f graph/ --replicas=-1 --arg zone=b
    """
    release, given = settings.release(name, writes=True), pairs("--arg", args or ())
    sources = settings.sources(release)
    _change(partial(moorage.run_flow, release, flow, sources, args=given, replicas=replicas), settings)


@takes(o.LABELS, o.ACCESS, o.DEPLOYING, {"output": o.PlanOutput})
def rollback(
    *,
    words: Annotated[
        o.Texts,
        typer.Argument(metavar="[NAME]... [REVISION]", help="Releases or globs, or one release and a revision."),
    ] = None,
    settings: Settings,
    run: Annotated[int | None, o.flag("--run N", "Go back to the state after this run of the project.", min=1)] = None,
    dry_run: DryRun = False,
) -> None:
    """Undo a project's last run, or roll one release back.

    With one NAME, the release goes back to the given revision, or else to its previous good one. Otherwise the
    releases that the last run changed go back together. If that run was a rollback, it is finished, and not undone.

    \b
    Examples:
      moorage rollback -e prod
      moorage rollback -e prod --run 12 --dry-run
      moorage rollback -e prod -L tier=front
      moorage rollback shop
      moorage rollback shop 3 --yes
      moorage rollback shop -e prod --context eu
    """
    _refuse_markdown(settings, dry_run=dry_run)
    names, revision = _names_and_revision(words or [], settings)
    settings.selection = replace(settings.selection, names=names)
    if revision is not None and (run or not settings.is_one_release):
        raise moorage.InputError("a REVISION is for one release, so it takes no other NAME, glob, -L or --run")
    if (run or not settings.is_one_release) and (project := settings.project()):
        _change(partial(moorage.rollback_project, project, run=run, dry_run=dry_run), settings, project)
    if run:
        raise moorage.InputError("--run is for a project; for one release, use `moorage rollback NAME REVISION`")
    release = settings.release(settings.name, writes=not dry_run)
    _change(partial(moorage.rollback, release, revision, dry_run=dry_run), settings)


def _names_and_revision(words: list[str], settings: Settings) -> tuple[list[str], int | None]:
    """A number that follows a name is a revision. A number alone is a name, unless it must have been meant as a run."""
    *names, last = words or [""]
    if not (last.isascii() and last.isdecimal()):
        return words, None
    if not names and settings.file.is_project and last not in settings.file.names():
        raise moorage.InputError(f"to go back to run {last}, use --run {last}; a revision follows a release's name")
    return (names, int(last)) if names else (words, None)


@takes(o.SELECTION, o.ACCESS, o.PART, o.PACE, o.WAITING, o.DELETING, o.ASKING, o.PROJECT, {"output": o.PlanOutput})
def delete(
    *,
    orphan: Annotated[bool, o.flag("--orphan", "Stop managing the objects, and leave them in the cluster.")] = False,
    no_hooks: Annotated[bool, o.flag("--no-hooks", "Run no pre-delete or post-delete hook.")] = False,
    dry_run: DryRun = False,
    settings: Settings,
) -> None:
    """Delete a release or a project.

    Objects are deleted in reverse dependency order. Claims and volumes stay, unless you give --prune-volumes.

    \b
    Examples:
      moorage delete shop -n shop
      moorage delete shop --prune-volumes --dry-run
      moorage delete shop --orphan
      moorage delete -e dev
      moorage delete -e dev -n shop    only the releases in that namespace
    """
    _refuse_markdown(settings, dry_run=dry_run)
    settings.options |= {"orphan": orphan, "hooks": not no_hooks, "dry_run": dry_run}
    if project := settings.project(is_delete=True):
        _change(partial(moorage.delete_project, project), settings, project)
    _change(partial(moorage.delete, settings.release(settings.name)), settings)


@takes(o.SELECTION, o.ACCESS, o.PART, o.PACE, o.ADOPTING, o.PROJECT)
def test(*, settings: Settings, output: o.Output = "text", page: o.Report = None) -> None:
    """Run the Helm test hooks of a release or a project.

    A release's hooks run one at a time. If one fails, the command shows its last log lines and exits with 1.

    \b
    Examples:
      moorage test shop
      moorage test shop -t 'pod/.*-connection'
      moorage test -L tier=front -e prod
    """
    if not settings.is_one_release and (project := settings.project()):
        show(partial(moorage.test_project, project, **settings.options), project=project, output=output, page=page)
    release = settings.release(settings.name, writes=True)
    show(partial(moorage.test, release, **settings.options), output=output, page=page)


@takes(o.SELECTION, o.ACCESS, o.PACE, o.ADOPTING, o.ASKING, o.PROJECT)
def import_helm(
    *,
    forget: Annotated[bool, o.flag("--forget", "Also delete Helm's record of the release.")] = False,
    settings: Settings,
) -> None:
    """Take over a Helm release in place, with its history.

    It needs no chart, restarts no pod and runs no hook. In a project, it takes over each release that Helm has.

    \b
    Examples:
      moorage import helm shop -n shop
      moorage import helm shop -n shop --forget
      moorage import helm -e prod
    """
    if not settings.is_one_release and (project := settings.project()):
        _change(partial(moorage.import_helm_project, project, forget=forget), settings, project)
    release = settings.release(settings.name, writes=True)
    if settings.file.single and release != settings.file.single.releases[0].name:  # the file is about another release
        settings.options["project"] = None
    _change(partial(moorage.import_helm, release, forget=forget), settings)


@takes(o.SOURCE, o.SHAPE, o.ACCESS, o.PACE, o.ADOPTING, o.ASKING, o.PROJECT)
def export_helm(*, name: o.Name = None, settings: Settings) -> None:
    """Leave a release of one chart to Helm.

    Give it the sources and values that are deployed. It writes Helm's record and forgets the release, restarts no
    pod and runs no hook.

    \b
    Examples:
      moorage export helm shop -n shop -f chart/ --values prod.yaml
      moorage export helm shop -e prod
    """
    release = settings.release(name, writes=True)
    _change(partial(moorage.export_helm, release, settings.sources(release)), settings)


def _refuse_markdown(settings: Settings, *, dry_run: bool) -> None:
    if settings.options.get("output") == "markdown" and not dry_run:
        raise moorage.InputError("-o markdown is for plans, so it needs --dry-run")


def _change(call: Callable[..., Any], settings: Settings, project: moorage.Project | None = None) -> NoReturn:
    yes, output, page = (settings.options.pop(key, None) for key in o.ASKING)

    def perform(on_event: Any) -> Any:
        with _asking(on_event, yes=yes, piped=settings.reads_stdin) as confirm:
            return call(on_event=on_event, confirm=confirm, **settings.options)

    show(perform, project=project, output=output or "text", page=page)


@contextmanager
def _asking(display: report.display.Display, *, yes: bool, piped: bool) -> Iterator[Confirm | None]:
    """Yield the library's `confirm` option, or None if nobody can answer. `piped` says that stdin holds the sources."""
    with ExitStack() as stack:
        keyboard = None
        if not yes and display.screen.is_terminal:
            if sys.stdin and sys.stdin.isatty():
                keyboard = sys.stdin.fileno()
            elif piped:
                with suppress(OSError):
                    keyboard = stack.enter_context(Path("/dev/tty").open("rb")).fileno()
        if keyboard is None:
            yield None
            return
        signalled = stack.enter_context(_signals())

        def confirm(plan: Any) -> bool:
            display.preview(plan)
            display.screen.write("Go ahead? [y/N] ")
            readable, _, _ = select.select([keyboard, signalled], [], [])
            answer = b"" if signalled in readable else os.read(keyboard, 1024)
            if not answer.endswith(b"\n"):
                display.screen.write("\n")
            return answer.strip().lower() in (b"y", b"yes")

        yield confirm


@contextmanager
def _signals() -> Iterator[int]:
    """Yield a descriptor that turns readable at a signal, since Ctrl-C doesn't wake the thread that asks."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    previous = signal.set_wakeup_fd(writer)
    try:
        yield reader
    finally:
        signal.set_wakeup_fd(previous)
        os.close(reader)
        os.close(writer)
