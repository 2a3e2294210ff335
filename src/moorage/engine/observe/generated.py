"""Reading the generated values that a release has today."""

import asyncio
from contextlib import suppress
from functools import cache

from moorage.engine.context import Context
from moorage.engine.observe.history import read_content
from moorage.kube.retry import unless_forbidden
from moorage.manifest import kinds
from moorage.manifest.definition import Definition, Json, Ref
from moorage.manifest.earlier import Earlier
from moorage.manifest.manifest import Manifest
from moorage.release.record import DamagedRecordError, Record


async def read_earlier(context: Context, record: Record, *, resumes: bool = False) -> Earlier:
    """Read the release's generated values. A run that `resumes` a failed revision treats that one as deployed."""
    loop, latest, stored = asyncio.get_running_loop(), record.latest, Manifest()
    with suppress(DamagedRecordError):
        reading = read_content(context, record, latest) if latest else context.store.deleted_content(record)
        if (content := await reading) and content.charts:
            stored = Manifest(map(Definition.of, content.objects), charts=content.charts, decrypted=content.decrypted)
            context.redactor.learn(content.objects)

    def read(ref: Ref) -> Definition | None:
        if context.is_controlled:  # Argo CD and Flux keep no value, unless the chart looks it up
            return None
        return asyncio.run_coroutine_threadsafe(_read_live(context, ref), loop).result()

    def read_older() -> list[Definition]:
        return asyncio.run_coroutine_threadsafe(_read_secrets(context, record), loop).result()

    is_deployed = bool(latest and (latest.result == "deployed" or resumes))
    return Earlier(context.release.namespace, stored, is_deployed, read, cache(read_older))


async def _read_secrets(context: Context, record: Record) -> list[Definition]:
    bodies: list[Json] = []
    for revision in None, *record.revisions:
        with suppress(DamagedRecordError):
            reading = read_content(context, record, revision) if revision else context.store.deleted_content(record)
            if (content := await reading) and content.charts:
                bodies += [body for body in content.objects if Ref.of(body).group_kind == kinds.SECRET]
    context.redactor.learn(bodies)
    return list(map(Definition.of, bodies))


async def _read_live(context: Context, ref: Ref) -> Definition | None:
    """Read the live object. An unreadable one counts as absent, since the account cannot overwrite it either."""
    if not (ref.name and (resource := context.mapper.readable(ref.group_kind))):
        return None
    namespace = ref.namespace if resource.namespaced else ""
    if not (live := await unless_forbidden(context.client.get(resource, namespace, ref.name), None)):
        return None
    context.redactor.learn([live])
    return Definition.of(live)
