"""The benchmarks. Each prints its rows as they are measured."""

import os
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import gitops, operator_load, project, workloads
from benchmarks.measure import MOORAGE, Command, Cost, fresh_rig, timed
from benchmarks.tools import Tool, tool

SETTLE_SECONDS = 5  # for controllers to finish with what was installed


@dataclass(frozen=True)
class Setup:
    tools: Sequence[Tool]
    round_trip: float
    bundle: str  # empty for a generated one
    scale: float
    folder: Path

    def sized(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def file(self, name: str, text: str) -> Path:
        path = self.folder / f"{name}.yaml"
        path.write_text(text, encoding="utf-8")
        return path


def compare(setup: Setup) -> None:
    """Install until ready, apply again unchanged, and plan after one change"""
    bundle = setup.bundle or workloads.applications(setup.sized(200), webhooks=3)
    original, changed = setup.file("original", bundle), setup.file("changed", workloads.with_one_change(bundle))
    costs: dict[str, dict[str, Cost]] = {"install": {}, "unchanged": {}, "plan": {}}
    _header()
    for each in setup.tools:
        with fresh_rig(setup.round_trip) as rig:
            costs["install"][each.name] = rig.run(each.apply(original), until_ready=True)
            time.sleep(SETTLE_SECONDS)
            costs["unchanged"][each.name] = rig.run(each.apply(original))
            costs["plan"][each.name] = rig.run(each.plan(changed))
        for step, by_tool in costs.items():
            _row(f"{each.name} {step}", by_tool[each.name])
    for step, by_tool in costs.items():
        _ratios(step, by_tool)


def platform(setup: Setup) -> None:
    """Install 40 releases of charts beside helmfile, apply them again, and apply one changed value"""
    costs = _projects(setup, {name: (name, setup.sized(40)) for name in ("moorage", "helmfile")})
    for step in project.STEPS:
        _ratios(step, {name: by_step[step] for name, by_step in costs.items()})


def releases(setup: Setup) -> None:
    """The same steps with 40 releases and with 400, with moorage alone"""
    small, large = _projects(setup, {str(n): ("moorage", n) for n in (setup.sized(40), setup.sized(40) * 10)}).values()
    for step in project.STEPS:
        print(f"{step}: ", end="")
        _growth(small[step], large[step])


def _projects(setup: Setup, runs: dict[str, tuple[str, int]]) -> dict[str, dict[str, Cost]]:
    _header()
    costs = {}
    for label, (name, count) in runs.items():
        costs[label] = project.measure(name, count, setup.folder / "project", setup.round_trip)
        for step, cost in costs[label].items():
            _row(f"{label} {step}", cost)
    return costs


def review(setup: Setup) -> None:
    """Render 100 HelmReleases with no cluster, again, and diff one change; then 1,000, with moorage alone"""

    def measure(tool: str, count: int) -> dict[str, Cost]:
        costs = gitops.review(tool, count)
        for step, cost in costs.items():
            print(f"{f'{tool} {count:,} {step}':<30}{cost.seconds:>9.2f} s{cost.megabytes:>7.0f} MB")
        return costs

    costs = {name: measure(name, setup.sized(100)) for name in gitops.reviewers()}
    large = measure("moorage", setup.sized(100) * 10)
    for step in gitops.REVIEW_STEPS:
        _ratios(step, {name: by_step[step] for name, by_step in costs.items()})
        print(f"{step}: ", end="")
        _growth(costs["moorage"][step], large[step])


def bootstrap(setup: Setup) -> None:
    """`apply --argocd` on an app of apps that holds the project's 40 releases, until every workload is ready"""
    _header()
    _row("moorage", gitops.bootstrap(setup.sized(40), setup.round_trip))


def reconcile(setup: Setup) -> None:
    """The operator installs the project's 40 releases from git, and follows 5 commits"""
    cost = gitops.reconcile(setup.sized(40))
    print(f"ready after {cost.install:.1f} s; a commit changes its Deployment after {cost.push:.2f} s (median)")
    print(f"it used {cost.processor:.1f} s of CPU, and at most {cost.megabytes:.0f} MB")


def creates(setup: Setup) -> None:
    """Create many small objects, with no controllers running; then ten times as many, with moorage alone"""
    count = max(setup.sized(3000), workloads.NAMESPACES)

    def create(each: Tool, count: int) -> Cost:
        file = setup.file("creates", workloads.config_maps(count))
        with fresh_rig(setup.round_trip, controllers=False) as rig:
            return _row(f"{each.name} {count:,}", rig.run(each.apply(file)))

    _header()
    costs = {each.name: create(each, count) for each in setup.tools}
    if "moorage" in costs:
        _growth(costs["moorage"], create(tool("moorage"), count * 10))
    _ratios(f"{count:,} objects", costs)


def fleet(setup: Setup) -> None:
    """Bring Deployments to ready; the number of watches should not follow theirs"""
    _header()
    for count in setup.sized(100), setup.sized(1000):
        file = setup.file("fleet", workloads.deployments(count))
        with fresh_rig(setup.round_trip) as rig:
            cost = _row(f"moorage {count:,}", rig.run(tool("moorage").apply(file), until_ready=True))
        watched = {each["requestURI"].partition("?")[0] for each in cost.requests if each["verb"] == "watch"}
        print(f"  collections watched: {len(watched)}; any further watch request renews one")


def graph(setup: Setup) -> None:
    """`moorage graph` on workloads with their Services, ConfigMaps and 20 webhooks; median of 3"""
    costs = []
    for count in setup.sized(1000), setup.sized(10_000):
        file = setup.file("graph", workloads.applications(count, webhooks=20))
        [cost] = _medians([[MOORAGE, "graph", "-f", file, "-o", "json"]], runs=3)
        print(f"{f'{count:,} workloads':<20}{cost.seconds:>9.2f} s{cost.megabytes:>7.0f} MB")
        costs.append(cost)
    _growth(*costs)


def start_up(setup: Setup) -> None:
    """`moorage --help` beside an interpreter that only imports typer; median of 21"""
    ours, bare = _medians([[MOORAGE, "--help"], [sys.executable, "-c", "import typer"]], runs=21)
    print(f"{ours.seconds * 1000:.0f} ms against {bare.seconds * 1000:.0f} ms: {ours.seconds / bare.seconds:.1f}×")


def operator(setup: Setup) -> None:
    """The operator with Installs of 10 objects, ten to a namespace; it runs beside the server, with no delay"""
    operator_load.measure(setup.sized(200), per_namespace=10)


SUITES = {
    "compare": compare,
    "project": platform,
    "releases": releases,
    "review": review,
    "bootstrap": bootstrap,
    "reconcile": reconcile,
    "creates": creates,
    "fleet": fleet,
    "graph": graph,
    "operator": operator,
    "start-up": start_up,
}


def _medians(commands: Sequence[Command], *, runs: int) -> list[Cost]:
    """The commands take turns, so that a busy moment slows them alike. No run gains from the one before."""
    env = os.environ | {"MOORAGE_NO_RENDER_CACHE": "1"}
    rounds = [[timed(command, env) for command in commands] for _ in range(runs)]
    return [
        Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        for costs in zip(*rounds, strict=True)
    ]


def _header() -> None:
    print(
        f"{'':<20}" + "".join(f"{title:>10}" for title in ("seconds", "requests", "writes", "refused", "watches", "MB"))
    )


def _row(label: str, cost: Cost) -> Cost:
    counts = len(cost.requests), len(cost.writes), cost.refused, cost.watches, round(cost.megabytes)
    print(f"{label:<20}{cost.seconds:>10.2f}" + "".join(f"{count:>10,}" for count in counts))
    return cost


def _ratios(step: str, costs: dict[str, Cost]) -> None:
    for name, cost in costs.items():
        if name != "moorage" and "moorage" in costs:
            print(f"{step}: {name} takes {cost.seconds / costs['moorage'].seconds:.1f}× as long as moorage")


def _growth(small: Cost, large: Cost) -> None:
    print(f"ten times as many take {large.seconds / small.seconds:.1f}× as long")
