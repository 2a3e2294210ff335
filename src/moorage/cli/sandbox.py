"""`moorage sandbox` and `moorage demo`."""

import shlex
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Literal

import typer

import moorage
from moorage import report
from moorage.cli import options as o
from moorage.cli import session

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="""Run a throwaway local control plane, with a simulated node.

    \b
    Examples:
      moorage sandbox up
      eval "$(moorage sandbox env)"
      moorage sandbox down
    """,
)

Version = Annotated[
    o.Text,
    o.flag(
        "--kubernetes VERSION", "The Kubernetes version, such as 1.30. Default: $MOORAGE_SANDBOX_VERSION, else 1.34."
    ),
]
Permissive = Annotated[
    bool, typer.Option("--permissive", help="Also simulate the effects of load balancers, Jobs and controllers.")
]
Shell = Annotated[
    Literal["sh", "fish"], typer.Option(metavar="NAME", help="The shell: sh (also for bash and zsh) or fish.")
]


@app.command()
def up(version: Version = None, permissive: Permissive = False) -> None:
    """Start the sandbox, and leave it running until `down`.

    \b
    Examples:
      moorage sandbox up
      moorage sandbox up --kubernetes 1.30
      moorage sandbox up --permissive
    """
    from moorage.sandbox import detached

    started = detached.up(version, permissive=permissive)
    is_permissive = detached.pretended() is not None
    if permissive and not is_permissive:
        raise moorage.InputError("a strict sandbox is already up; end it first with `moorage sandbox down`")
    session.say(
        "The sandbox is up. Its control plane is real; its node is simulated and runs no containers."
        if started
        else "The sandbox is already up, and was left as it is."
    )
    if is_permissive:
        session.say("It is permissive: `moorage sandbox status` lists what it has pretended.")
    session.say('  Use it:  eval "$(moorage sandbox env)"', "  End it:  moorage sandbox down")


@app.command()
def env(shell: Shell = "sh") -> None:
    """Print the line that points this shell at the sandbox.

    \b
    Examples:
      eval "$(moorage sandbox env)"
      moorage sandbox env --shell fish | source
    """
    from moorage.sandbox import detached

    # `eval` ignores a failure. Without this line, the commands meant for a sandbox would reach the user's own cluster.
    path = shlex.quote(str(detached.KUBECONFIG))
    report.lines.stdout().write(f"set -gx KUBECONFIG {path}\n" if shell == "fish" else f"export KUBECONFIG={path}\n")
    detached.require_running()


@app.command()
def status() -> None:
    """Say whether the sandbox is permissive, and list what it has pretended.

    \b
    Example:
      moorage sandbox status
    """
    from moorage.sandbox import detached

    detached.require_running()
    pretended = detached.pretended()
    session.say(f"The sandbox is up, and {'strict' if pretended is None else 'permissive'}.")
    report.lines.stdout().write("".join(f"{line}\n" for line in pretended or ()))


@app.command()
def down() -> None:
    """Stop the sandbox and delete everything in it.

    \b
    Example:
      moorage sandbox down && unset KUBECONFIG
    """
    from moorage.sandbox import detached

    if pretended := detached.pretended():
        session.say("The sandbox pretended:", *(f"  {line}" for line in pretended))
    session.say("The sandbox is gone." if detached.down() else "No sandbox was running.")


def demo(output: o.Output = "text", page: o.Report = None) -> None:
    """Deploy a small example to a temporary sandbox.

    The example's objects are in the wrong order on purpose. The sandbox is removed afterwards.

    \b
    Examples:
      moorage demo
      moorage demo --report demo.html
    """
    from moorage.sandbox.sandbox import Sandbox

    session.refuse_unwritable(page)
    example = Path(moorage.__file__).parent / "sandbox" / "demo"
    session.say("Starting a sandbox: a real control plane, with a simulated node that runs no containers.")
    with Sandbox() as sandbox:
        session.say(f"Applying {example}")

        def deploy(on_event: "report.display.Display") -> moorage.Result:
            with chdir(example.parent):  # so that a report to pass on names demo/FILE, not the user's folders
                sources = moorage.Sources([Path(example.name)])
                return moorage.apply("harbour", sources, cluster=sandbox.cluster, on_event=on_event)

        session.show(deploy, output=output, page=page)
