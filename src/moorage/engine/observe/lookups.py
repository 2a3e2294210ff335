"""What a chart reads of the cluster while it is rendered, and whether it would be told the same again."""

import asyncio
import re
from collections.abc import Mapping
from concurrent.futures import Future

import msgspec

from moorage.engine.context import Context
from moorage.errors import ClusterError
from moorage.kube.errors import ApiError
from moorage.manifest.chart import with_helms_marks
from moorage.manifest.definition import Json, dig, labels_of
from moorage.release.applyset import PART_OF, RELEASE
from moorage.release.record import digest_of

UNSTEADY = "unsteady"  # in place of an answer's digest, so that no later answer equals it
_DISCOVERY = re.compile("/api/v1|/apis/[^/]+/[^/]+")


async def server_version(context: Context) -> Json:
    return await context.tasks.once("version", context.client.version)


class Lookups:
    """Answers a chart's `lookup`. Discovery comes from the mapper, so charts see the same kinds as the plan."""

    def __init__(self, context: Context) -> None:
        self.answers: dict[str, str] = {}  # a digest for each path
        self._context, self._loop = context, asyncio.get_running_loop()

    def get(self, path: str) -> Future[bytes]:
        return asyncio.run_coroutine_threadsafe(self._get(path), self._loop)

    async def still_match(self, earlier: Mapping[str, str]) -> bool:
        await asyncio.gather(*map(self._get, earlier), return_exceptions=True)
        is_same = UNSTEADY not in earlier.values() and self.answers == earlier
        self.answers = {}
        return is_same

    async def _get(self, path: str) -> bytes:
        if document := self._context.mapper.discovery.documents.get(path):
            return document
        if path == "/version":
            return msgspec.json.encode(await server_version(self._context))
        try:
            reply = self._shown(await self._context.client.read(path))
        except ClusterError as error:
            self._note(path, "absent" if isinstance(error, ApiError) and error.status == 404 else UNSTEADY)
            raise
        # A list's own version moves with every write.
        self._note(path, digest_of(reply if dig(reply, "metadata", "name") else reply | {"metadata": {}}))
        return msgspec.json.encode(reply)

    def _note(self, path: str, answer: str) -> None:
        if answer == "absent" or not _DISCOVERY.fullmatch(path):
            self._context.looked_up.add(path)
        self.answers[path] = answer if self.answers.get(path, answer) == answer else UNSTEADY

    def _shown(self, reply: Json) -> Json:
        if dig(reply, "metadata", "name"):
            return self._as_helm_leaves_it(reply)
        if not reply.get("items"):
            return reply
        kind = {"apiVersion": reply["apiVersion"], "kind": reply["kind"].removesuffix("List")}
        return reply | {"items": [self._as_helm_leaves_it(kind | item) for item in reply["items"]]}

    def _as_helm_leaves_it(self, live: Json) -> Json:
        """Give the release's own objects Helm's labels and annotations, by which a chart recognises them."""
        release, labels = self._context.release, labels_of(live)
        if live["kind"] == "Secret":
            self._context.redactor.learn([live])
        is_ours = labels.get(PART_OF) == release.id or labels.get(RELEASE) == release.name
        return with_helms_marks(live, release.name, release.namespace) if is_ours else live
