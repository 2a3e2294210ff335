"""The commands that need no cluster."""

from pathlib import Path
from typing import Annotated, Literal

import moorage
from moorage import report
from moorage.cli import options as o
from moorage.cli import session
from moorage.cli.groups import takes
from moorage.cli.settings import Settings

NAMELESS = "release"


@takes(o.Source, o.Shape, o.Placing, o.Part, o.Project)
def render(
    *,
    name: o.Name = None,
    settings: Settings,
    out_dir: Annotated[Path | None, o.flag("Options", "--out-dir", "DIR", "Write one file an object.")] = None,
    output: o.Syntax = "yaml",
) -> None:
    """Print the final objects, in canonical order.

    This is the one command that prints Secrets' values.

    \b
    Examples:
      moorage render -f deploy/
      moorage render shop -f chart/ --set replicas=3 --out-dir rendered/
    """
    if out_dir and output == "json":
        raise moorage.InputError("--out-dir writes YAML files: leave out -o json")
    only = settings.options.pop("only", None)
    manifest = moorage.render(settings.sources(), name=settings.name(name, default=NAMELESS), **settings.options)
    session.warn(manifest.warnings)
    if only:
        manifest = manifest.filter(only)
    if out_dir:
        moorage.export(manifest, out_dir)
        session.say(f"Wrote {len(manifest):,} to {out_dir}, one file an object")
    else:
        session.print_objects(manifest, output)


@takes(o.Judging, o.Project)
def health(
    *,
    files: Annotated[list[str], o.flag("Options", "-f --filename", "FILE", "Live objects; - for stdin. Repeats.")],
    settings: Settings,
    output: o.Output = "text",
) -> None:
    """Judge live objects as given, without a cluster.

    Exits with 1 unless all are settled.

    \b
    Examples:
      kubectl get deployments,jobs -o yaml | moorage health -f -
      moorage health -f widget.yaml --health-rules rules.yaml
    """
    session.show(lambda on_event: moorage.judge(moorage.Sources(files), **settings.options), output=output)


@takes(o.Source, o.Shape, o.Placing, o.Project)
def graph(
    *,
    name: o.Name = None,
    settings: Settings,
    why: Annotated[
        o.Text, o.flag("Options", "--why", "KIND/NAME", "Only what this object waits on, and what waits on it.")
    ] = None,
    output: Annotated[
        Literal["text", "json", "dot", "mermaid", "html"],
        o.flag("Options", "-o --output", "FORMAT", "text, json, dot, mermaid or html."),
    ] = "text",
) -> None:
    """Show what waits for what, and why.

    \b
    Examples:
      moorage graph -f deploy/ --why deployment/web
      moorage graph -f deploy/ -o dot | dot -Tsvg > graph.svg
      moorage graph -f deploy/ -o html > graph.html
    """
    release = settings.name(name, default=NAMELESS)
    found = moorage.dependencies(settings.sources(), name=release, **settings.options)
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
