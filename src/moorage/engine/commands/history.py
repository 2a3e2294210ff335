"""`history`, `show` and `diff`: what the record holds."""

import msgspec

from moorage.engine.commands.compare import Key, compared, keyed
from moorage.engine.commands.inputs import numbered
from moorage.engine.context import Context
from moorage.engine.observe.history import learn_earlier_secrets, read_revision
from moorage.engine.plan.resources import scopes
from moorage.engine.results import Result
from moorage.manifest.definition import Definition
from moorage.manifest.manifest import Manifest
from moorage.manifest.scope import placed
from moorage.manifest.shape import unwrapped
from moorage.release.revision import Revision


async def history(context: Context) -> list[Revision]:
    async with context.in_time():
        record = await context.store.read()
    numbered(context, record, None)
    return list(record.revisions)


async def show(context: Context, number: int | None) -> Manifest:
    async with context.in_time():
        record = await context.store.read()
        inputs = await read_revision(context, record, numbered(context, record, number))
        await learn_earlier_secrets(context, record)
    return Manifest(map(context.redactor.definition, inputs.manifest.definitions))


async def diff(context: Context, first: int, second: int) -> Result:
    """Compares two revisions as they are stored, in the form of a plan that leads from the first to the second."""
    async with context.in_time():
        record = await context.store.read()
        revisions = [numbered(context, record, number) for number in (first, second)]
        old, new = [await read_revision(context, record, revision) for revision in revisions]
        await learn_earlier_secrets(context, record)
        await context.mapper.refresh()
    before, after = (_objects(context, each.manifest) for each in (old, new))
    outcomes = (context.redactor.outcome(compared(before.get(key), after.get(key))) for key in after | before)
    named = (f"revision {each.number}" + (f" ({each.source})" if each.source else "") for each in revisions)
    notes = [f"from {' to '.join(named)}, as they are stored"]
    if old.settings.sibling_config != new.settings.sibling_config:
        notes.append("another release's ConfigMap or Secret differs too, which restarts pods")
    if msgspec.structs.replace(old.settings, sibling_config=new.settings.sibling_config) != new.settings:
        notes.append("the ignored paths, health rules or roll-on-config differ too")
    return context.result("plan", outcomes, revision=second, notes=tuple(notes))


def _objects(context: Context, manifest: Manifest) -> dict[Key, Definition]:
    bare = list(map(unwrapped, manifest.definitions))
    is_namespaced = scopes(context.mapper.discovery, bare)
    return keyed(placed(definition, context.release.namespace, is_namespaced) for definition in bare)
