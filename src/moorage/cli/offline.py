"""The commands that need no cluster."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, NoReturn, TypeVar

import typer

import moorage
from moorage import report
from moorage.cli import options as o
from moorage.cli import session
from moorage.cli.settings import Settings, takes
from moorage.errors import InvalidReleasesError

NAMELESS = "release"
T = TypeVar("T")
Check = Callable[..., Sequence["moorage.Finding"]]


@takes(o.SELECTION, o.SOURCE, o.SHAPE, o.PLACING, o.PART, o.OFFLINE, o.ASSUMED)
def render(
    *,
    settings: Settings,
    out_dir: Annotated[
        Path | None, o.flag("--out-dir DIR", "Write each object to its own file in this folder.")
    ] = None,
    output: o.Syntax = "yaml",
) -> None:
    """Print the objects that the sources define, without a cluster.

    This is the only command that prints Secrets' values.

    \b
    Examples:
      moorage render -f deploy/
      moorage render shop -f chart/ --set replicas=3 --out-dir rendered/
      moorage render -f chart/ --kube-version 1.34 --api-versions monitoring.coreos.com/v1
      moorage render -e prod --context eu
    """
    if out_dir and output == "json":
        raise moorage.InputError("--out-dir writes YAML files: leave out -o json")
    only = settings.options.pop("only", None)
    manifest, project = _of_readable(moorage.render, project_of(settings), settings)
    session.warn(manifest.warnings)
    if only and not (manifest := manifest.filter(only)):
        session.warn(["the selection matches no object; -t takes a whole kind/name, such as deployment/web"])
    if out_dir:
        moorage.export(manifest, out_dir)
        session.say(f"Wrote {report.words.counted(len(manifest), 'object')} to {out_dir}, one in each file")
    else:
        session.print_objects(manifest, output)
    _name_unreadable(project)


@takes(o.JUDGING, o.FILE)
def health(
    *,
    files: Annotated[list[str], o.flag("-f --filename FILE", "A file of live objects, or - for stdin. Repeats.")],
    settings: Settings,
    output: o.Output = "text",
) -> None:
    """Say whether the objects in a file are ready, without a cluster.

    The command exits with 1 if an object has failed or is still progressing.

    \b
    Examples:
      kubectl get deployments,jobs -o yaml | moorage health -f -
      moorage health -f widget.yaml --health-rules rules.yaml
    """
    written = settings.file.single.releases[0].options if settings.file.single else {}
    rules = *written.get("health_rules", ()), *settings.options.get("health_rules", ())
    session.show(lambda on_event: moorage.judge(moorage.Sources(files), health_rules=rules), output=output)


@takes(o.SELECTION, o.SOURCE, o.SHAPE, o.PLACING, o.OFFLINE, o.ASSUMED)
def graph(
    *,
    settings: Settings,
    why: Annotated[
        o.Text, o.flag("--why KIND/NAME", "Show only what this object waits for, and what waits for it.")
    ] = None,
    output: Annotated[
        Literal["text", "json", "dot", "mermaid", "html"],
        o.flag("-o --output FORMAT", "Print text, json, dot, mermaid or html."),
    ] = "text",
) -> None:
    """Show the dependency graph: what waits for what, and why.

    \b
    Examples:
      moorage graph -f deploy/ --why deployment/web
      moorage graph -f deploy/ -o dot | dot -Tsvg > graph.svg
      moorage graph -f deploy/ -o html > graph.html
      moorage graph -e prod -o mermaid
    """
    found, project = _of_readable(moorage.dependencies, project_of(settings).without_keys(), settings)
    chosen = report.tree.find(found, why) if why else []
    if chosen:
        found = report.tree.around(found, chosen)
    screen = report.lines.stdout()
    if output == "text":
        screen.print(report.tree.why_lines(found, chosen) if chosen else report.tree.tree_lines(found))
    elif output == "html":
        screen.write(report.html.page(found))
    else:
        screen.write(report.drawings.FORMATS[output](found))
    _name_unreadable(project)


@takes(o.LABELS, o.SOURCE, o.PLACING, o.OFFLINE, o.ASSUMED)
def lint(
    *,
    files: Annotated[o.Texts, typer.Argument(metavar="[SRC|NAME]...", help="Sources, or a project's releases.")] = None,
    settings: Settings,
    fix: Annotated[bool, o.flag("--fix", "Remove status and server-set metadata from the files.")] = False,
    schemas: Annotated[
        bool, o.flag("--schemas", "Also check fields against the schemas of built-in kinds and the sources' CRDs.")
    ] = False,
    each_file: Annotated[
        bool, o.flag("--each-file", "Check each file on its own, and skip any that is not a plain manifest.")
    ] = False,
    base: Annotated[
        o.Text, o.flag("--base REF", "Also warn of renames since the merge base with REF that would delete objects.")
    ] = None,
    output: Annotated[
        Literal["text", "json", "sarif"], o.flag("-o --output FORMAT", "Print text, json or sarif.")
    ] = "text",
) -> None:
    """Check manifests for mistakes, without a cluster.

    It exits with 1 for errors, but not for warnings. Without -e, a project is checked in every environment.

    \b
    Examples:
      moorage lint -f deploy/
      moorage lint -f deploy/ --schemas --kube-version 1.34
      moorage lint --fix exported.yaml
      moorage lint -f deploy/ -o sarif > lint.sarif
      moorage lint shop -e prod
      moorage lint --flux clusters/prod --base main
    """
    check: Check = partial(
        moorage.fix if fix else moorage.lint, each_file=each_file, schemas=schemas, **settings.options
    )
    names = [each for each in files or () if _selects_releases(each, settings, each_file=each_file)]
    settings.paths += [each for each in files or () if each not in names]
    settings.selection = replace(settings.selection, names=names)
    if settings.file.is_project and (settings.selection or not settings.paths):
        found = _lint_project(check, settings)
    elif settings.file.env:
        raise moorage.InputError(f"-e is for the releases of {settings.file.path}; name one, or leave out -e")
    else:
        found = check(_standalone(settings))
    if base is not None:
        found = [*found, *_renames(settings.comparison(base))]
    if output == "text":
        report.lines.stdout().print([*report.findings.finding_lines(found), report.findings.summary_line(found)])
    else:
        as_document = report.findings.sarif_document if output == "sarif" else report.findings.findings_document
        session.print_json(as_document(found))
    _exit(found)


def fn() -> None:
    """Clean and check a ResourceList, as a KRM function.

    It reads standard input, writes the list with its results to standard output, and exits with 1 on errors.

    \b
    Example:
      kpt fn eval deploy/ --exec "moorage fn"
    """
    if sys.stdin.isatty():
        raise moorage.InputError("fn reads a ResourceList from standard input; to check files, use moorage lint")
    reply, found = moorage.run_function(sys.stdin.buffer.read())
    report.lines.stdout().write(reply)
    # kustomize drops the results, and shows only this.
    report.lines.stderr().print(report.findings.finding_lines([each for each in found if not each.fixed]))
    _exit(found)


def project_of(settings: Settings) -> moorage.Project:
    return settings.project() or _standalone(settings)


def _of_readable(command: Callable[..., T], project: moorage.Project, settings: Settings) -> tuple[T, moorage.Project]:
    """The command's result for the releases that can be read, and the project, which knows the others."""
    try:
        return command(project.readable(), **settings.options), project
    except InvalidReleasesError as error:
        return _of_readable(command, project.with_errors(error.by_release), settings)


def _name_unreadable(project: moorage.Project) -> None:
    if unreadable := project.unreadable:
        session.say(*(f"✗ cannot read {each.name}: {each.error}" for each in unreadable))
        raise typer.Exit(session.FAILED)


def _standalone(settings: Settings) -> moorage.Project:
    project = settings.standalone(settings.name, default=NAMELESS)
    [release] = project.releases
    return project.alone(release.name, settings.sources_of(release))


def _selects_releases(word: str, settings: Settings, *, each_file: bool) -> bool:
    """Whether an argument of lint is meant as a release's name or as a glob of such names, and not as a source."""
    if not settings.file.is_project:
        return False
    if os.path.lexists(word):  # a hook passes files with --each-file, and one of them may have a release's name
        return not (each_file and Path(word).is_file()) and word in settings.file.names()
    is_glob = not moorage.Selection(word).name and "://" not in word
    return is_glob or word in settings.file.names() or settings.file.is_near(word)


def _lint_project(check: Check, settings: Settings) -> Sequence[moorage.Finding]:
    """Return each finding once. A finding that only some environments have names them."""
    projects, selection = settings.in_each_environment(), settings.selection
    if not selection.name:
        settings.refuse_idle_namespace(projects)
    where: dict[moorage.Finding, dict[str, None]] = defaultdict(dict)
    checked = set()
    for project in projects:
        if not selection or any(each.enabled and selection.matches(each) for each in project.listed()):
            checked.add(project.env)
            for finding in check(project):
                where[finding][project.env] = None
    return [
        each if each.fixed or set(envs) == checked else replace(each, message=f"{each.message} (in {', '.join(envs)})")
        for each, envs in where.items()
    ]


def _renames(compared: moorage.ProjectResult) -> Iterator[moorage.Finding]:
    for release in compared.releases:
        if release.error:
            message = f"{release.release} is not checked for renames, as it {release.error}"
            yield moorage.Finding(rule="unreadable", severity="error", message=message)
        for each in (each for each in release.warnings if each.code == "destructive-rename"):
            file, line = each.fields["file"], int(each.fields["line"])
            yield moorage.Finding(rule=each.code, severity="warning", message=str(each), file=file, line=line)


def _exit(found: Sequence[moorage.Finding]) -> NoReturn:
    raise typer.Exit(session.FAILED if any(each.severity == "error" and not each.fixed for each in found) else 0)
