"""The commands that need no cluster."""

from pathlib import Path
from typing import Annotated, Literal

import moorage
from moorage.cli import options as o
from moorage.cli import session
from moorage.cli.settings import Settings
from moorage.report import lines

NAMELESS = "release"


def render(
    *,
    name: o.Name = None,
    source: o.Source,
    shape: o.Shape,
    placing: o.Placing,
    part: o.Part,
    out_dir: Annotated[Path | None, o.flag("Options", "--out-dir", "DIR", "Write one file an object.")] = None,
    output: o.Syntax = "yaml",
    project: o.ProjectFile = None,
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
    settings = Settings(project, shape, placing, part)
    only = settings.options.pop("only", None)
    manifest = moorage.render(settings.sources(source), name=settings.name(name, default=NAMELESS), **settings.options)
    session.warn(manifest.warnings)
    if only:
        manifest = manifest.filter(only)
    if out_dir:
        moorage.export(manifest, out_dir)
        lines.stderr().print([(f"Wrote {len(manifest):,} to {out_dir}, one file an object",)])
    else:
        print_objects(manifest, output)


def health(
    *,
    files: Annotated[list[str], o.flag("Options", "-f --filename", "FILE", "Live objects; - for stdin. Repeats.")],
    judging: o.Judging,
    output: o.Output = "text",
    project: o.ProjectFile = None,
) -> None:
    """Judge live objects as given, without a cluster.

    Exits with 1 unless all are settled.

    \b
    Examples:
      kubectl get deployments,jobs -o yaml | moorage health -f -
      moorage health -f widget.yaml --health-rules rules.yaml
    """
    options = Settings(project, judging).options
    session.show(lambda _: moorage.judge(moorage.Sources(files), **options), output=output)


def graph(
    *,
    name: o.Name = None,
    source: o.Source,
    shape: o.Shape,
    placing: o.Placing,
    why: Annotated[
        o.Text, o.flag("Options", "--why", "KIND/NAME", "Only what this object waits on, and what waits on it.")
    ] = None,
    output: Annotated[
        Literal["text", "json", "dot", "mermaid", "html"],
        o.flag("Options", "-o --output", "FORMAT", "text, json, dot, mermaid or html."),
    ] = "text",
    project: o.ProjectFile = None,
) -> None:
    """Show what waits for what, and why.

    \b
    Examples:
      moorage graph -f deploy/ --why deployment/web
      moorage graph -f deploy/ -o dot | dot -Tsvg > graph.svg
      moorage graph -f deploy/ -o html > graph.html
    """
    from moorage.report import drawings, tree

    settings = Settings(project, shape, placing)
    release = settings.name(name, default=NAMELESS)
    found = moorage.dependencies(settings.sources(source), name=release, **settings.options)
    chosen = tree.find(found, why) if why else []
    if chosen:
        found = tree.around(found, chosen)
    screen = lines.stdout()
    if output == "text":
        screen.print(tree.why_lines(found, chosen) if chosen else tree.tree_lines(found))
    elif output == "html":
        from moorage.report import html

        screen.write(html.page(found))
    else:
        screen.write(drawings.FORMATS[output](found))


def print_objects(manifest: "moorage.Manifest", output: str) -> None:
    if output == "json":
        session.print_json({"apiVersion": "v1", "kind": "List", "items": list(manifest)})
    else:
        lines.stdout().write(moorage.to_yaml(manifest))
