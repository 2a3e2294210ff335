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
    builds: Annotated[
        list[str], typer.Argument(metavar="[ENV=]FILE...", help="The output of `helmfile build`, or - for stdin.")
    ],
    project: Annotated[Path, o.flag("--project FILE", "The file to write. Default: moorage.yaml.")] = PROJECT_FILE,
) -> None:
    """Translate a helmfile into a moorage.yaml.

    It lists what it could not carry over, keeps what may be secret out of git, and never overwrites a file. The
    builds of several environments become one project.

    \b
    Examples:
      helmfile build | moorage import helmfile -
      moorage import helmfile staging=<(helmfile -e staging build) prod=<(helmfile -e prod build)
    """
    if project.exists():
        raise moorage.InputError(f"{project} exists already; move it away, or name another file with --project")
    sources = _by_environment(builds)
    if "-" in sources.values() and sys.stdin.isatty():
        raise moorage.InputError("nothing is piped in; try: helmfile build | moorage import helmfile -")
    imported = moorage.import_helmfile(sources, folder=project.parent, name=project.name)
    imported.save()
    if imported.notes:
        session.say("These were not carried over, or need checking:", *(f"  - {note}" for note in imported.notes))
    _announce(project, " -e ENV" if any(sources) else "")
    session.say("For releases that Helm has installed, run `moorage import helm` first.")


def _by_environment(builds: list[str]) -> dict[str, str]:
    """Without ENV, a lone file is the build of no environment, and one of several that of the one it is named after."""
    sources: dict[str, str] = {}
    for given in builds:
        env, equals, file = given.partition("=")
        if not equals or Path(given).exists():
            env, file = Path(given).stem if builds[1:] else "", given
        if not file or env in sources or (builds[1:] and env in ("", "-")):
            raise moorage.InputError(f"{given}: give each environment's build once, as ENV=FILE")
        sources[env] = file
    return sources


def _announce(path: Path, flags: str = "") -> None:
    elsewhere = "" if path == PROJECT_FILE else f" --project {path}"
    session.say(f"Wrote {path}. Look it over, and then try `moorage plan{elsewhere}{flags}`.")
