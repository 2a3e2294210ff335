"""The commands that write a project's own files."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

import moorage
from moorage.cli import options as o
from moorage.cli import session
from moorage.cli.project_file import PROJECT_FILE


def init(folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Default: the current one.")] = Path()) -> None:
    """Write a first moorage.yaml.

    Each chart, kustomization, Tanka environment and folder of manifests becomes a release. It never overwrites an
    existing file.

    \b
    Examples:
      moorage init
      moorage init platform/
    """
    _announce(moorage.init(folder))


def import_helmfile(
    source: Annotated[str, typer.Argument(metavar="FILE", help="The output of `helmfile build`, or - for stdin.")],
    project: Annotated[Path, o.flag("--project FILE", "The file to write. Default: moorage.yaml.")] = PROJECT_FILE,
) -> None:
    """Translate a helmfile into a moorage.yaml.

    It lists what it could not carry over, keeps what may be secret out of git, and never overwrites a file.

    \b
    Examples:
      helmfile build | moorage import helmfile -
      moorage import helmfile built.yaml --project staging.yaml
    """
    if project.exists():
        raise moorage.InputError(f"{project} exists already; move it away, or name another file with --project")
    if source == "-" and sys.stdin.isatty():
        raise moorage.InputError("nothing is piped in; try: helmfile build | moorage import helmfile -")
    imported = moorage.import_helmfile(source, folder=project.parent, name=project.name)
    imported.save()
    if imported.notes:
        session.say("These were not carried over, or need checking:", *(f"  - {note}" for note in imported.notes))
    _announce(project)
    session.say("For releases that Helm has installed, run `moorage import helm` first.")


def _announce(path: Path) -> None:
    elsewhere = "" if path == PROJECT_FILE else f" --project {path}"
    session.say(f"Wrote {path}. Look it over, and then try `moorage plan{elsewhere}`.")
