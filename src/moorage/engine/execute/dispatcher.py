"""One phase of all releases under one scheduler: each node goes to the releases that it concerns."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from moorage.engine.execute.applier import Applier, Applying
from moorage.engine.execute.pruner import Pruner, pruners
from moorage.engine.execute.run import Run
from moorage.engine.execute.scheduler import Scheduler, Skip, Verdict
from moorage.engine.plan.model import Phase, PhaseName
from moorage.graph.model import Node
from moorage.graph.releases import merged
from moorage.manifest.definition import Ref

_DELETING = (PhaseName.CLEAR, PhaseName.PRUNE, PhaseName.CLEAN_UP)


class Dispatcher:
    """Runs one phase for the runs in `phases`. The other runs are in the graph too, because nodes may wait for them."""

    def __init__(self, runs: Sequence[Run], name: PhaseName, phases: Mapping[Run, Phase]) -> None:
        present = (run for run in runs if run in phases or not name.is_hooks)
        graph = merged({run.name: phase.graph for run in present if (phase := run.plan.phase(name))})
        self._scheduler = Scheduler(graph, self._work, self._skip)
        self._is_named = any(node.release for node in graph.nodes.values())
        self._applying = None if name in _DELETING else Applying(runs, phases, self._scheduler)
        self._workers: Mapping[Run, Applier | Pruner] = (
            self._applying.appliers if self._applying else pruners(runs, phases, self._scheduler)
        )
        self._cut_short: set[Run] = set()
        self._by_node = defaultdict[Ref, list[Run]](list)
        for run, worker in self._workers.items():
            for node in worker.nodes:
                self._by_node[node].append(run)
        for run in runs:
            # What a failed release does not prune holds nothing back: the guard knows that it stays.
            has_failed = run not in phases and (run.has_failed or run.error)
            if self._is_named and has_failed and (self._applying or run.command == "delete"):
                self._scheduler.stop(run.name)

    async def run(self) -> Mapping[Run, Applier | Pruner]:
        """Run the phase, and return the workers that no timeout or error has stopped."""
        aborting = (run for run in self._workers if self._applying and run.context.options.on_failure != "continue")
        with ExitStack() as stack:
            for worker in self._workers.values():
                stack.enter_context(worker.attending())
            if self._applying:
                stack.enter_context(self._applying.attending())
            await self._scheduler.run(abort=set(map(self._label, aborting)))
        return {run: worker for run, worker in self._workers.items() if run not in self._cut_short}

    async def _work(self, node: Node) -> Verdict:
        for run in self._runs_with(node):
            verdict = None
            async with run.attempting():
                verdict = await self._workers[run].work(node)
            if verdict is None:
                self._cut_short.add(run)
                self._scheduler.stop(self._label(run))
            if verdict is not Verdict.DONE:
                return verdict or Verdict.FAILED
        return Verdict.DONE

    def _skip(self, node: Node, why: Skip) -> None:
        for run in self._runs_with(node):
            self._workers[run].skip(node, why)

    def _runs_with(self, node: Node) -> list[Run]:
        """The runs that have this node: its owner first, and those that only wait for it last."""
        going = (run for run in self._by_node[node.id] if run not in self._cut_short)
        return sorted(going, key=lambda run: (not self._workers[run].writes(node.id), run.name != node.release))

    def _label(self, run: Run) -> str:
        return run.name if self._is_named else ""
