"""The command that explains a release's values."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import moorage
from moorage import report
from moorage.cli import options as o
from moorage.cli import session
from moorage.cli.offline import project_of
from moorage.cli.settings import Settings, takes


@takes(o.SOURCE, o.PLACING, o.OFFLINE)
def values(
    *,
    name: o.Name = None,
    settings: Settings,
    no_defaults: Annotated[bool, o.flag("--no-defaults", "Leave out the values that a chart sets itself.")] = False,
    kubeconfig: Annotated[
        Path | None, o.flag("--kubeconfig FILE", "The kubeconfig with which to read valuesFrom.")
    ] = None,
    output: o.Output = "text",
) -> None:
    """Show the values that a release's charts get, and the file and line that set each.

    Secret values are hidden. A cluster is needed only for valuesFrom.

    \b
    Examples:
      moorage values shop -e prod
      moorage values shop --no-defaults -o json
      moorage values -f chart/ --values prod.yaml --set replicas=3
    """
    settings.selection = moorage.Selection(() if name is None else name)
    found = moorage.values(project_of(settings), cluster=moorage.Cluster(kubeconfig), **settings.options)
    if no_defaults:
        charts = (replace(c, values=tuple(each for each in c.values if not each.is_default)) for c in found.charts)
        found = replace(found, charts=tuple(charts))
    session.warn(found.warnings)
    if output == "json":
        session.print_json(report.values.values_document(found))
    else:
        report.lines.stdout().print(report.values.value_lines(found))
