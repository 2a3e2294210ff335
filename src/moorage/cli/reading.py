"""The commands that only read a cluster."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import moorage
from moorage import report
from moorage.cli import options as o
from moorage.cli import session
from moorage.cli.settings import Settings, takes

_ReadTimeout = Annotated[
    o.Text, o.flag("--timeout DURATION", "How long to wait for a cluster. Default: 10m, or 15s with --all-envs.")
]


@takes(
    o.SELECTION,
    o.SOURCE,
    o.SHAPE,
    o.ACCESS,
    o.PART,
    o.PACE,
    o.JUDGING,
    o.OWNERSHIP,
    o.PRUNING,
    o.CONFORMANCE,
    o.REGENERATING,
    o.PROJECT,
    o.ASSUMED,
)
def plan(
    *,
    settings: Settings,
    exit_code: Annotated[bool, o.flag("--exit-code", "Exit with 3 if there are changes.")] = False,
    out: Annotated[Path | None, o.flag("--out FILE", "Save the plan, for apply --plan.")] = None,
    revisions: Annotated[
        tuple[int, int] | None, typer.Option(metavar="A B", help="Compare two stored revisions instead.")
    ] = None,
    base: Annotated[
        o.Text, o.flag("--base REF", "Compare the working tree with its merge base with REF instead. Needs no cluster.")
    ] = None,
    envs: Annotated[
        tuple[str, str] | None, typer.Option(metavar="A B", help="Compare two environments instead. Needs no cluster.")
    ] = None,
    full: o.Full = False,
    hand_over: o.HandOver = False,
    output: o.PlanOutput = "text",
    page: o.Report = None,
) -> None:
    """Show what apply would do, field by field.

    \b
    Examples:
      moorage plan shop -f deploy/
      moorage plan shop -f deploy/ --exit-code -o markdown > comment.md
      moorage plan -e prod    every release of moorage.yaml, on each cluster
      moorage plan -e prod --out prod.plan
      moorage diff shop --revisions 3 5
      moorage diff --envs prod staging
      moorage diff --flux clusters/prod --base main -o markdown
    """
    if_changed = session.CHANGES_FOUND if exit_code else 0
    finish = partial(session.show, output=output, page=page, full=full, if_changed=if_changed)
    session.refuse_unwritable(out, "plan")
    if hand_over and (base is not None or revisions):
        raise moorage.InputError("--hand-over is for a plan against a cluster, so it takes no --base or --revisions")
    if envs:
        if out or revisions or hand_over or base is not None:
            raise moorage.InputError("--envs compares two environments, so it takes no --base, --revisions or --out")
        session.show_comparison(settings.comparison_of(envs), finish)
    elif base is not None:
        if out or revisions:
            raise moorage.InputError("--base compares two commits, so it takes no --out or --revisions")
        session.show_comparison(settings.comparison(base), finish)
    elif settings.options.keys() & o.ASSUMED:
        raise moorage.InputError("--kube-version and --api-versions are for --base and --envs; a plan asks the cluster")
    elif revisions:
        if out or settings.has_source_flags or settings.options.keys() & {"only", "prune_releases"}:
            raise moorage.InputError(
                "--revisions compares what is stored, so it takes no sources, -t, -l, --prune-releases or --out"
            )
        release = settings.release(settings.name)
        finish(partial(moorage.diff, release, *revisions, **settings.options))
    elif project := settings.project(hand_over=hand_over):
        finish(
            partial(moorage.plan_project, project, hand_over=hand_over, out=out, **settings.options), project=project
        )
    else:
        release = settings.release(settings.name)
        finish(partial(moorage.plan, release, settings.sources(release), out=out, **settings.options))


@takes(o.SELECTION, o.SOURCE, o.SHAPE, o.ACCESS, o.PART, o.PACE, o.JUDGING, o.CONFORMANCE, o.PROJECT)
def status(
    *,
    settings: Settings,
    with_sources: Annotated[bool, o.flag("--sources", "Compare with the sources that moorage.yaml names.")] = False,
    watch: Annotated[bool, o.flag("-w --watch", "Keep printing changes until Ctrl-C.")] = False,
    output: o.Output = "text",
    page: o.Report = None,
) -> None:
    """Show each object's state, and any drift.

    Objects are compared with the last revision, or with the sources if -f or --sources is given. The command exits
    with 1 if an object has drifted, has failed or is still progressing.

    \b
    Examples:
      moorage status shop --watch
      moorage status shop -f deploy/ -o json
      moorage status -e prod --sources
    """
    with_sources |= bool(settings.paths)
    if project := settings.project():
        options: dict[str, Any] = settings.options | {"sources": with_sources}
        if watch:
            session.follow(moorage.aio.watch_project(project, **options), output=output, page=page)
        session.show(partial(moorage.status_project, project, **options), project=project, output=output, page=page)
    release = settings.release(settings.name)
    sources = settings.sources(release) if with_sources else None
    if watch:
        session.follow(moorage.aio.watch(release, sources, **settings.options), output=output, page=page)
    session.show(partial(moorage.status, release, sources, **settings.options), output=output, page=page)


@takes(o.SELECTION, o.ACCESS, o.PROJECT, {"timeout": _ReadTimeout})
def releases(
    *,
    all_namespaces: Annotated[bool, o.flag("-A --all-namespaces", "List the releases of every namespace.")] = False,
    all_envs: Annotated[bool, o.flag("--all-envs", "Show a project's releases by environment and cluster.")] = False,
    settings: Settings,
    output: o.Output = "text",
) -> None:
    """List releases, with their charts and states.

    In a project, it looks in the project's namespaces by default.

    \b
    Examples:
      moorage list -n shop
      moorage list -A -o json
      moorage list -e prod --context eu
      moorage list --all-envs
    """
    if all_envs:
        _list_everywhere(settings, output, all_namespaces=all_namespaces)
    display = report.display.Display(report.lines.stderr())
    is_placed = all_namespaces or "namespace" in settings.options
    if settings.selection and not settings.file.is_project:
        raise moorage.InputError("names and -L select among the releases of a project, and there is none here")
    is_in_file = settings.file.path and (settings.file.env or settings.selection or not is_placed)
    known = _listed(settings) if is_in_file else ()
    look = partial(moorage.releases, on_event=display, **settings.options)
    namespaces = {each.namespace for each in known}
    if is_placed or not known:
        found = look(all_namespaces=all_namespaces)
    elif len(namespaces) == 1:
        found = look(namespace=known[0].namespace)
    else:
        unplaced = {each.release_name for each in known if not each.namespace}
        found = [each for each in look(all_namespaces=True) if each.namespace in namespaces or each.release in unplaced]
    if settings.selection:
        wanted = {(each.namespace, each.release_name) for each in known}
        found = [
            each for each in found if not wanted.isdisjoint({(each.namespace, each.release), (None, each.release)})
        ]
    if output == "json":
        session.print_json({"releases": found})
    elif found:
        report.lines.stdout().print(report.history.release_lines(found))
    else:
        session.say("No releases." if all_namespaces else "No releases here; -A looks in every namespace.")


def _list_everywhere(settings: Settings, output: str, *, all_namespaces: bool) -> NoReturn:
    """Exit with 1 if the table is incomplete."""
    if not settings.file.is_project:
        raise moorage.InputError("--all-envs is for a project with a list of releases; name its file with --project")
    if settings.file.env or all_namespaces or settings.options["cluster"].context:
        raise moorage.InputError("--all-envs reads every cluster of the project, so it takes no -e, -A or --context")
    report.lines.say_if_slow("Reading the clusters…")
    found = moorage.deployed(*settings.in_each_environment(), **settings.options)
    errors = dict.fromkeys(
        f"{each.context or each.env}: {each.error}".removeprefix(": ") for each in found if each.error
    )
    session.warn(errors)
    if output == "json":
        session.print_json({"releases": found})
    else:
        report.lines.stdout().print(report.history.deployed_lines(found) if found else [report.project.NOTHING])
    raise typer.Exit(session.FAILED if errors else 0)


def _listed(settings: Settings) -> tuple[moorage.ProjectRelease, ...]:
    """The project's releases, or the selected ones. The options then name its one context."""
    project = settings.file.read()
    first, *others = project.contexts
    if others:
        contexts = report.words.some(project.contexts, 10)
        raise moorage.InputError(
            f"{project.env} has several clusters; give --context with one of {contexts}, or --all-envs without -e"
        )
    if first:
        settings.options["cluster"] = replace(settings.options["cluster"], context=first)
    return project.select(settings.selection).chosen(first) if settings.selection else project.releases


@takes(o.SELECTION, o.ACCESS, o.PROJECT)
def history(*, settings: Settings, output: o.Output = "text") -> None:
    """List a project's runs, or one release's revisions.

    It shows who changed what and when. With one NAME, it lists that release's revisions.

    \b
    Examples:
      moorage history -e prod
      moorage history -e prod -L tier=front
      moorage history shop
      moorage history shop -e prod --context eu
    """
    if not settings.is_one_release and (project := settings.project()):
        display = report.display.Display(report.lines.stderr())
        runs = moorage.history_project(project, on_event=display, **settings.options)
        if output == "json":
            session.print_json({"runs": runs})
        elif runs:
            report.lines.stdout().print(report.history.run_lines(runs))
        else:
            session.say("No runs yet.")
        return
    release = settings.release(settings.name)
    revisions = moorage.history(release, **settings.options)
    if output == "json":
        session.print_json({"revisions": revisions})
    else:
        report.lines.stdout().print(report.history.history_lines(revisions))


@takes(o.ACCESS, o.PROJECT)
def show(*, name: o.Name = None, revision: o.Number = None, settings: Settings, output: o.Syntax = "yaml") -> None:
    """Print a revision's objects, with Secrets masked.

    \b
    Examples:
      moorage show shop
      diff <(moorage show shop 3) <(moorage show shop 4)
    """
    release = settings.release(name)
    session.print_objects(moorage.show(release, revision, **settings.options), output)
