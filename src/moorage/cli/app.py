"""The table of commands, and the one place where an error becomes a message."""

import sys
from typing import Annotated

import typer

import moorage
from moorage import report
from moorage.cli import authoring, changing, offline, operator, pins, reading, sandbox, values
from moorage.cli.options import GroupedHelp, flag
from moorage.cli.session import REFUSED
from moorage.cli.settings import Command

COMMANDS: dict[str, Command] = {
    "apply": changing.apply,
    "plan": reading.plan,
    "diff": reading.plan,
    "status": reading.status,
    "delete": changing.delete,
    "list": reading.releases,
    "history": reading.history,
    "rollback": changing.rollback,
    "test": changing.test,
    "show": reading.show,
    "run": changing.run,
    "render": offline.render,
    "values": values.values,
    "lint": offline.lint,
    "fn": offline.fn,
    "health": offline.health,
    "graph": offline.graph,
    "init": authoring.init,
    "lock": pins.lock,
    "outdated": pins.outdated,
    "promote": pins.promote,
    "demo": sandbox.demo,
}
_SHORT_HELP = {"diff": "The same as plan. With --base, --envs or --revisions, compare two versions."}


def command_line(first_argument: str = "") -> typer.Typer:
    """Typer builds the flags of every command at each start, so the command that is named is given to it alone."""
    app = typer.Typer(
        callback=root,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    if first_argument in COMMANDS:
        app.command(first_argument, cls=GroupedHelp)(COMMANDS[first_argument])
        return app
    for name, command in COMMANDS.items():
        app.command(name, cls=GroupedHelp, short_help=_SHORT_HELP.get(name))(command)
    importing = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Move from Helm or helmfile.")
    importing.command("helm", cls=GroupedHelp)(changing.import_helm)
    importing.command("helmfile", cls=GroupedHelp)(authoring.import_helmfile)
    app.add_typer(importing, name="import")
    exporting = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Move to Helm.")
    exporting.command("helm", cls=GroupedHelp)(changing.export_helm)
    app.add_typer(exporting, name="export")
    app.add_typer(operator.app, name="operator")
    app.add_typer(sandbox.app, name="sandbox")
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        report.lines.stdout().write(f"moorage {moorage.__version__}\n")
        raise typer.Exit


def root(
    version: Annotated[bool, flag("--version", "Print the version.", callback=_print_version, is_eager=True)] = False,
) -> None:
    """Deploy Kubernetes manifests in dependency order, and wait until they are ready.

    \b
    Examples:
      moorage demo                    try it, without a cluster
      moorage plan shop -f deploy/    see what would change
      moorage apply shop -f deploy/   deploy, and wait until it is ready
      moorage init                    list your releases in a moorage.yaml
      moorage apply -e prod           deploy them all
    """


def run() -> None:
    try:
        command_line(*sys.argv[1:2])()
    except (moorage.MoorageError, OSError) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        report.lines.stderr().print(report.words.error(message))
        sys.exit(REFUSED)
