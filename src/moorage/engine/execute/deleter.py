"""The one place where a release's object is deleted: read it, ask the guard, and delete exactly what was judged."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from moorage.engine.context import Context
from moorage.engine.observe.contents import ContentsReader
from moorage.engine.observe.dependants import read_dependants
from moorage.engine.plan.guard import Guard
from moorage.engine.plan.model import Keep
from moorage.engine.plan.observed import Contents, Dependants
from moorage.engine.progress import Progress
from moorage.engine.ssa.ownership import is_terminating, uid_of
from moorage.engine.wait.informers import Informers
from moorage.errors import ClusterError
from moorage.health.judge import judge
from moorage.kube.discovery import Resource
from moorage.kube.refusals import Cause, classify
from moorage.kube.retry import retry
from moorage.manifest import kinds
from moorage.manifest.definition import Json, Ref, mappings_at
from moorage.release.record import Member

FRESH_FOR = 3.0  # seconds for which deletes share one read of the dependants


class Reach:
    """Reads what a delete would affect: an object's contents and dependants. The deletes of a phase share the reads."""

    def __init__(self, context: Context, guards: Sequence[Guard]) -> None:
        self._context, self._guards, self._contents = context, guards, ContentsReader(context)
        self._dependants: asyncio.Task[Dependants] | None = None
        self._read_at = 0.0

    async def contents(self, ref: Ref) -> Contents | None:
        return (
            await self._contents.read(ref, *self._members_and_doomed()) if ref.group_kind in kinds.CONTAINERS else None
        )

    async def dependants(self) -> Dependants:
        if not self._dependants or (self._dependants.done() and self._context.clock.now() > self._read_at + FRESH_FOR):
            self._dependants = self._context.tasks.spawn(self._read_dependants())
        return await asyncio.shield(self._dependants)

    async def _read_dependants(self) -> Dependants:
        dependants = await read_dependants(self._context, *self._members_and_doomed())
        self._read_at = self._context.clock.now()
        return dependants

    def _members_and_doomed(self) -> tuple[dict[Ref, Member], set[Ref]]:
        members = {ref: member for guard in self._guards for ref, member in guard.members.items()}
        return members, {ref for guard in self._guards for ref in guard.doomed}


class Deleter:
    def __init__(self, context: Context, progress: Progress, informers: Informers, guard: Guard, reach: Reach) -> None:
        self._context, self._progress, self._informers = context, progress, informers
        self._guard, self._reach = guard, reach

    async def delete(
        self, resource: Resource, ref: Ref, *, wait: bool, on_found: Callable[[Json], object] | None = None
    ) -> Keep | None:
        """Delete the object, or return the guard's reason to keep it. `wait` covers its pods too. Finalizers stay."""
        client, left = self._context.client, None
        makes_pods = ref.group_kind in kinds.POD_TEMPLATES and ref.group_kind != kinds.POD
        propagation = "Orphan" if self._guard.orphans else "Foreground" if wait and makes_pods else "Background"

        async def attempt() -> Keep | None:
            nonlocal left
            if not (left := await client.get(resource, *ref[2:], metadata_only=ref.group_kind != kinds.STATEFUL_SET)):
                return None
            if on_found:
                on_found(left)
            if keep := await self._ask_guard(left):
                return keep
            if self._progress.outcomes[ref].written is None:
                self._progress.stamp(ref, written=self._context.clock.now())
            if not is_terminating(left):
                version = left["metadata"]["resourceVersion"]
                left = await client.delete(
                    resource, *ref[2:], uid=uid_of(left), resource_version=version, propagation=propagation
                )
            return None

        def retrying(error: ClusterError) -> None:
            if classify(error).cause is not Cause.CONFLICT:  # a changed object is simply checked again
                self._progress.retrying(ref, error)

        if keep := await retry(attempt, retrying):
            return keep
        if wait and left:
            await until_gone(self._progress, self._informers, resource, left)
        return None

    async def _ask_guard(self, live: Json) -> Keep | None:
        if keep := self._guard.check(live, Dependants()):
            return keep
        contents = await self._reach.contents(Ref.of(live))
        return self._guard.check(live, await self._reach.dependants(), contents)


async def until_gone(progress: Progress, informers: Informers, resource: Resource, live: Json) -> None:
    ref, left = Ref.of(live), live if is_terminating(live) else None
    while left and is_terminating(left):
        held = [c.get("message", "") for c in mappings_at(left, "status", "conditions") if c.get("status") == "True"]
        progress.report(ref, *judge(left), tuple(held) if ref.group_kind == kinds.NAMESPACE else ())
        left = await retry(partial(informers.until_gone, resource, left), partial(progress.retrying, ref))
