"""Waiting, for tests of what happens in its own time."""

import asyncio
import inspect

from moorage.kube.discovery import Resource
from moorage.manifest.definition import dig
from tests.builders import thing

REVIEWS = Resource("authorization.k8s.io", "v1", "SubjectAccessReview", "subjectaccessreviews", namespaced=False)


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


async def until_allowed(client, user, verb, resource, namespace, *, group="", allowed=True):
    """The authoriser reads from a cache."""
    attributes = {"verb": verb, "group": group, "resource": resource, "namespace": namespace}
    review = thing(REVIEWS.api_version, REVIEWS.kind, "", spec={"user": user, "resourceAttributes": attributes})

    async def is_so():
        return (await client.create(REVIEWS, review))["status"]["allowed"] == allowed

    await eventually(is_so)


def meanwhile(work, *args):
    """A `confirm` or `on_request`, which holds its thread until `work(*args)` has run on the test's loop."""
    loop = asyncio.get_running_loop()
    return lambda _: asyncio.run_coroutine_threadsafe(work(*args), loop).result()


def in_phase(phase):
    return lambda obj: dig(obj, "status", "phase") == phase


def waiting(pod):
    """The first container's reason and message for waiting, if it waits."""
    return next((dig(each, "state", "waiting") for each in dig(pod, "status", "containerStatuses") or []), None)
