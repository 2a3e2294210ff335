"""`moorage operator`."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import moorage
from moorage.cli.groups import GroupedHelp, flattened
from moorage.cli.options import Text, Texts, flag
from moorage.report import lines

if TYPE_CHECKING:
    from moorage.operator.config import Settings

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
        str, flag("Operator", "-n --namespace", "NAME", "Its own, for its Lease. Default: moorage-system.")
    ] = "moorage-system"
    selector: Annotated[str, flag("Operator", "-l --selector", "SELECTOR", "Serve only these Installs.")] = ""
    observe: Annotated[bool, flag("Operator", "--observe", None, "Only report what it would do.")] = False
    allow_urls: Annotated[Texts, flag("Operator", "--allow-url", "PREFIX", "Allow these url sources. Repeats.")] = None
    allow_git: Annotated[Texts, flag("Operator", "--allow-git", "PREFIX", "Allow these git sources. Repeats.")] = None
    workers: Annotated[int, flag("Operator", "--workers", "N", "Installs at work at once. Default: 4.", min=1)] = 4
    timeout: Annotated[str, flag("Operator", "--timeout", "DURATION", "For each run. Default: 10m.")] = "10m"

    def settings(self, cluster: moorage.Cluster) -> "Settings":
        from moorage.operator.config import Settings

        if not (timeout := moorage.parse_duration(self.timeout)):
            raise moorage.InputError("the timeout must be above zero")
        return Settings(
            namespace=self.namespace,
            cluster=cluster,
            selector=self.selector,
            observe=self.observe,
            allow_urls=tuple(self.allow_urls or ()),
            allow_git=tuple(self.allow_git or ()),
            workers=self.workers,
            timeout=timeout,
        )


@app.command(cls=GroupedHelp)
@flattened
def run(
    *,
    setup: Setup,
    listen: Annotated[
        str, flag("Operator", "--listen", "HOST:PORT", "For probes and metrics. Default: a free port on loopback.")
    ] = "127.0.0.1:0",
    kubeconfig: Annotated[Path | None, flag("Cluster", "--kubeconfig", "FILE", "As in kubectl.")] = None,
    context: Annotated[Text, flag("Cluster", "--context", "NAME", "As in kubectl.")] = None,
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
    from moorage.operator import main

    if not main.run(setup.settings(moorage.Cluster(kubeconfig, context)), listen=listen):
        raise typer.Exit(1)


@app.command(cls=GroupedHelp)
@flattened
def manifests(
    *,
    setup: Setup,
    image: Annotated[
        Text, flag("Options", "--image", "IMAGE", "Built from the Containerfile. Default: localhost/moorage:VERSION.")
    ] = None,
) -> None:
    """Print the CRD, the RBAC and a Deployment that runs with these flags.

    \b
    Example:
      moorage operator manifests -n moorage-system --image registry.example.com/moorage:1 | kubectl apply -f -
    """
    from moorage.operator.manifests import manifests

    objects = manifests(setup.settings(moorage.Cluster()), image=image or f"localhost/moorage:{moorage.__version__}")
    lines.stdout().write(moorage.to_yaml(objects))
