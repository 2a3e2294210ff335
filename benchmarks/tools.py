"""How each tool is asked to apply a file, and to show what it would change."""

import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import MOORAGE, Command
from moorage.sandbox import programs

NAMES = ("moorage", "kubectl", "kapp")
PASSES = 20  # after which kubectl is taken to be stuck


@dataclass(frozen=True)
class Tool:
    name: str
    apply: Callable[[Path], Command]
    plan: Callable[[Path], Command]


def available() -> list[str]:
    return [name for name in NAMES if name != "kapp" or shutil.which(name)]


def tool(name: str, *, pause: float = 0) -> Tool:
    """kubectl has no order, so it is run again, after `pause` seconds, until it stops failing."""
    if name == "moorage":
        return Tool(
            name,
            apply=lambda file: [MOORAGE, "apply", "bench", "-f", file, "--timeout", "1h"],
            plan=lambda file: [MOORAGE, "plan", "bench", "-f", file],
        )
    if name == "kapp":
        deploy = ["kapp", "deploy", "--yes", "--app", "bench"]
        return Tool(
            name,
            apply=lambda file: [*deploy, "-f", file],
            plan=lambda file: [*deploy, "--diff-run", "--diff-changes", "-f", file],
        )
    kubectl = _kubectl()
    flags = '--server-side --force-conflicts -f "$1"'
    repeat = f'for _ in $(seq {PASSES}); do "$0" apply {flags} && exit; sleep {pause}; done; exit 1'
    return Tool(
        name,
        apply=lambda file: ["sh", "-c", repeat, kubectl, file],
        plan=lambda file: ["sh", "-c", f'"$0" diff {flags}; test $? = 1', kubectl, file],  # 1: it found a change
    )


def _kubectl() -> str | Path:
    """The server's own version where it can be had: some older ones are much slower, which would flatter us."""
    version = programs.default_version()
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "kubectl"
    return programs.fetch(f"kubectl-{version}", f"kubernetes-client={version}") / "kubectl"
