"""Waiting, for tests of what happens in its own time."""

import asyncio
import inspect

from moorage.manifest.definition import dig


async def eventually(check):
    """The first true value of `check()`, which may be async."""
    async with asyncio.timeout(60):
        while True:
            value = check()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.05)


async def observed(client, resource, namespace, name, holds):
    """The object, once it exists and `holds` for it."""

    async def check():
        found = await client.get(resource, namespace, name)
        return found and holds(found) and found

    return await eventually(check)


async def gone(client, resource, namespace, name):
    async def check():
        return not await client.get(resource, namespace, name)

    await eventually(check)


def meanwhile(work, *args):
    """A `confirm` or `on_request`, which holds its thread until `work(*args)` has run on the test's loop."""
    loop = asyncio.get_running_loop()
    return lambda _: asyncio.run_coroutine_threadsafe(work(*args), loop).result()


def in_phase(phase):
    return lambda obj: dig(obj, "status", "phase") == phase


def waiting(pod):
    """The first container's reason and message for waiting, if it waits."""
    return next((dig(each, "state", "waiting") for each in dig(pod, "status", "containerStatuses") or []), None)
