"""Taking the locks of the releases that a run is to write."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

from moorage.engine.commands.plan import Proposal
from moorage.engine.context import Context
from moorage.engine.events import Notice
from moorage.engine.ssa.managers import MANAGER
from moorage.kube.resources import NAMESPACES
from moorage.manifest.definition import Json
from moorage.messages import Message
from moorage.release.applyset import parent_name
from moorage.release.lock import Lock, hold_all
from moorage.tasks import all_of


async def create_namespaces(proposals: Sequence[Proposal]) -> None:
    """Create the releases' missing namespaces, which have to exist before their locks and records can."""

    async def create(context: Context, body: Json) -> None:
        async with context.in_time():
            await context.unfenced.apply(NAMESPACES, body, manager=MANAGER)

    wanted = {p.context.release.namespace: (p.context, body) for p in proposals if (body := p.plan.new_namespace)}
    await all_of(create(*each) for each in wanted.values())


@asynccontextmanager
async def locked(proposals: Sequence[Proposal]) -> AsyncIterator[tuple[Mapping[str, Context], bool]]:
    """Hold the locks. Yield writable contexts by release id, and whether another run may have changed a release."""

    async def is_stale(proposal: Proposal) -> bool:
        async with proposal.context.in_time():
            return await proposal.context.store.is_stale(proposal.record)

    contexts = [each.context for each in proposals]
    locks = list(map(lock_of, contexts))
    deadline = asyncio.get_running_loop().time() + max((each.options.timeout for each in contexts), default=0)
    async with hold_all(locks, deadline=deadline):
        has_changed = any(lock.waited for lock in locks) or any(await all_of(map(is_stale, proposals)))
        yield {each.release.id: each.holding(lock) for each, lock in zip(contexts, locks, strict=True)}, has_changed


def lock_of(context: Context) -> Lock:
    _, namespace, name = context.release

    def on_wait(holder: str) -> None:
        context.events.emit(
            Notice(Message(f"waiting for the lock on release {name}, held by {holder}", "lock-held", holder=holder))
        )

    return Lock(context.unfenced, namespace, parent_name(name), on_wait)
