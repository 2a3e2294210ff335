"""`moorage operator`."""

from functools import partial
from importlib.util import find_spec
from typing import Annotated

import typer

import moorage
from moorage import report
from moorage.cli.options import ACCESS, Group, GroupedHelp, Switch, Text, Texts, flag
from moorage.cli.settings import Settings, takes

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="""Run moorage in the cluster, to deploy from git and repair drift.

    \b
    Examples:
      moorage operator manifests -n moorage-system --image IMAGE | kubectl apply -f -
      moorage operator run -n moorage-system
      moorage operator sync web -n shop
    """,
)

_flag = partial(flag, heading="Operator")
SETUP: Group = {
    "namespace": Annotated[
        Text, _flag("-n --namespace NAME", "The operator's own namespace. Default: moorage-system.")
    ],
    "selector": Annotated[Text, _flag("-l --selector SELECTOR", "Serve only Installs with these labels.")],
    "observe": Annotated[Switch, _flag("--observe", "Report what would be deployed, and deploy nothing.")],
    "allow_urls": Annotated[
        Texts, _flag("--allow-url PREFIX", "Allow these URLs, chart repositories and registries. Repeats.")
    ],
    "allow_git": Annotated[Texts, _flag("--allow-git PREFIX", "Allow these git repositories. Repeats.")],
    "allow_notify": Annotated[Texts, _flag("--allow-notify PREFIX", "Allow notifications to these URLs. Repeats.")],
    "listen_hooks": Annotated[
        Text, _flag("--listen-hooks HOST:PORT", "Serve push hooks here, such as :8081. Default: none are served.")
    ],
    "workers": Annotated[
        int | None, _flag("--workers N", "How many Installs to reconcile at once. Default: 4.", min=1)
    ],
    "timeout": Annotated[Text, _flag("--timeout DURATION", "The time limit for each run. Default: 10m.")],
}


@app.command(cls=GroupedHelp)
@takes(SETUP, {key: ACCESS[key] for key in ("kubeconfig", "context")})
def run(
    *,
    settings: Settings,
    listen: Annotated[
        str, _flag("--listen HOST:PORT", "Where to serve probes and metrics. Default: a free port on loopback.")
    ] = "127.0.0.1:0",
) -> None:
    """Run the operator in this process, until it is stopped.

    \b
    Examples:
      moorage operator run -n moorage-system --allow-git github.com/acme
      moorage operator run -n moorage-next --observe
    """
    if not find_spec("prometheus_client"):
        raise moorage.InputError(
            'the operator needs the "operator" extra: in moorage\'s folder, run pip install ".[operator]"'
        )
    from moorage.operator import config, main

    if not main.run(config.Settings(**settings.options), listen=listen):
        raise typer.Exit(1)


@app.command(cls=GroupedHelp)
@takes(SETUP)
def manifests(
    *,
    settings: Settings,
    image: Annotated[
        Text, flag("--image IMAGE", "The operator's image, which you build. Default: localhost/moorage:VERSION.")
    ] = None,
) -> None:
    """Print the manifests that install the operator.

    They hold the CRD, the RBAC, and a Deployment that runs the operator with the flags that you give here.

    \b
    Example:
      moorage operator manifests -n moorage-system --image registry.example.com/moorage:1 | kubectl apply -f -
    """
    from moorage.operator import config, manifests

    image = image or f"localhost/moorage:{moorage.__version__}"
    report.lines.stdout().write(moorage.to_yaml(manifests.manifests(config.Settings(**settings.options), image=image)))


InstallName = Annotated[str, typer.Argument(metavar="NAME", help="The Install.")]
Releases = Annotated[
    list[str] | None, typer.Argument(metavar="[RELEASE]...", help="Only these releases of the Install's project.")
]
PLACE: Group = ACCESS | {
    "namespace": Annotated[Text, flag("-n --namespace NAME", "The Install's namespace.", "Cluster")]
}


@app.command(cls=GroupedHelp)
@takes(PLACE, {"timeout": Annotated[Text, flag("--timeout DURATION", "How long to wait. Default: 10m.")]})
def sync(name: InstallName, *, settings: Settings) -> None:
    """Sync an Install now, and wait for the result.

    The operator reads the Install's source and applies it. The command exits with 1 unless the Install becomes ready.

    \b
    Example:
      moorage operator sync web -n shop
    """
    from moorage.operator import control

    is_ready, outcome = control.sync(name, **settings.options)
    report.lines.stdout().print(report.lines.labelled(("✓", "green") if is_ready else ("✗", "red"), outcome))
    if not is_ready:
        raise typer.Exit(1)


@app.command(cls=GroupedHelp)
@takes(PLACE)
def suspend(name: InstallName, releases: Releases = None, *, settings: Settings) -> None:
    """Stop syncing and repairing an Install, or some of its releases.

    \b
    Examples:
      moorage operator suspend web -n shop
      moorage operator suspend platform ingress -n infra
    """
    from moorage.operator import control

    outcome = control.suspend(name, True, releases or (), **settings.options)
    report.lines.stdout().print(report.lines.paragraph(outcome))


@app.command(cls=GroupedHelp)
@takes(PLACE)
def resume(name: InstallName, releases: Releases = None, *, settings: Settings) -> None:
    """Resume a suspended Install or release, which applies its source again.

    \b
    Examples:
      moorage operator resume web -n shop
      moorage operator resume platform ingress -n infra
    """
    from moorage.operator import control

    outcome = control.suspend(name, False, releases or (), **settings.options)
    report.lines.stdout().print(report.lines.paragraph(outcome))
