"""Reading a controller's inputs from a cluster, for code that blocks."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from functools import cache
from typing import Any

from moorage.errors import ClusterError, InputError
from moorage.kube.client import Client, connect
from moorage.kube.cluster import Cluster
from moorage.manifest.definition import Definition, GroupKind, Origin, Ref

_ORIGIN = Origin("the cluster")


class LiveInputs:
    """A refusal is an InputError, so it costs only the part that asked."""

    def __init__(self, client: Client, run: Callable[[Coroutine[Any, Any, Any]], Any]) -> None:
        self._client, self._run, self._discovery = client, run, run(client.discover())
        self.kube_version = str(run(client.version()).get("gitVersion", ""))
        self.api_versions: frozenset[str] = self._discovery.api_versions
        # Every Application asks for the same settings.
        self.get, self.all_of = cache(self.get), cache(self.all_of)  # type: ignore[method-assign]

    def get(self, ref: Ref) -> Definition | None:
        resource = self._discovery.find(*ref.group_kind)
        body = resource and self._ask(self._client.get(resource, ref.namespace, ref.name), str(ref))
        return Definition.of(body, _ORIGIN) if body else None

    def all_of(self, kind: GroupKind, namespace: str | None, selector: str) -> list[Definition]:
        if not (resource := self._discovery.find(*kind)):
            return []
        bodies = self._ask(self._client.list(resource, namespace or "", labels=selector), resource.plural)
        return [Definition.of(body, _ORIGIN) for body in bodies]

    def _ask(self, request: Coroutine[Any, Any, Any], what: str) -> Any:
        try:
            return self._run(request)
        except ClusterError as error:
            raise InputError(f"cannot read {what} from the cluster: {error}; give it with --given") from None


@contextmanager
def live_inputs(cluster: Cluster) -> Iterator[LiveInputs]:
    """The client has a thread of its own, since the caller may be in an event loop."""
    stack = AsyncExitStack()
    with ThreadPoolExecutor(1) as thread:
        runner = asyncio.Runner()

        def run(work: Coroutine[Any, Any, Any]) -> Any:
            return thread.submit(runner.run, work).result()

        try:
            yield LiveInputs(run(stack.enter_async_context(connect(cluster))), run)
        finally:
            run(stack.aclose())
            thread.submit(runner.close).result()
