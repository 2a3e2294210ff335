"""`moorage operator`."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated

import typer

import moorage
from moorage import report
from moorage.cli.groups import GroupedHelp, takes
from moorage.cli.options import Context, Kubeconfig, Switch, Text, Texts, flag
from moorage.cli.settings import Settings

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="""Keep releases conforming from inside the cluster.

    \b
    Examples:
      moorage operator manifests -n moorage-system --image IMAGE | kubectl apply -f -
      moorage operator run -n moorage-system
    """,
)


@dataclass
class Setup:
    namespace: Annotated[
        Text, flag("Operator", "-n --namespace", "NAME", "Its own, for its Lease. Default: moorage-system.")
    ]
    selector: Annotated[Text, flag("Operator", "-l --selector", "SELECTOR", "Serve only these Installs.")]
    observe: Annotated[Switch, flag("Operator", "--observe", None, "Only report what it would do.")]
    allow_urls: Annotated[Texts, flag("Operator", "--allow-url", "PREFIX", "Allow these url sources. Repeats.")]
    allow_git: Annotated[Texts, flag("Operator", "--allow-git", "PREFIX", "Allow these git sources. Repeats.")]
    workers: Annotated[int | None, flag("Operator", "--workers", "N", "Installs at work at once. Default: 4.", min=1)]
    timeout: Annotated[Text, flag("Operator", "--timeout", "DURATION", "For each run. Default: 10m.")]


@app.command(cls=GroupedHelp)
@takes(Setup)
def run(
    *,
    settings: Settings,
    listen: Annotated[
        str, flag("Operator", "--listen", "HOST:PORT", "For probes and metrics. Default: a free port on loopback.")
    ] = "127.0.0.1:0",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Reconcile the Installs of every namespace, until SIGTERM.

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

    if not main.run(config.Settings(cluster=moorage.Cluster(kubeconfig, context), **settings.options), listen=listen):
        raise typer.Exit(1)


@app.command(cls=GroupedHelp)
@takes(Setup)
def manifests(
    *,
    settings: Settings,
    image: Annotated[
        Text, flag("Options", "--image", "IMAGE", "Built from the Containerfile. Default: localhost/moorage:VERSION.")
    ] = None,
) -> None:
    """Print the CRD, the RBAC and a Deployment that runs with these flags.

    \b
    Example:
      moorage operator manifests -n moorage-system --image registry.example.com/moorage:1 | kubectl apply -f -
    """
    from moorage.operator import config, manifests

    image = image or f"localhost/moorage:{moorage.__version__}"
    report.lines.stdout().write(moorage.to_yaml(manifests.manifests(config.Settings(**settings.options), image=image)))
