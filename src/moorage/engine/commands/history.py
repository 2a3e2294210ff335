"""`history`, `show` and `diff`: what the record holds."""

from moorage.engine.commands.inputs import numbered
from moorage.engine.context import Context
from moorage.engine.observe.history import learn_earlier_secrets, read_revision
from moorage.engine.plan.resources import scopes
from moorage.engine.results import Action, Change, Outcome, Result
from moorage.engine.ssa.diff import changes
from moorage.health.state import State
from moorage.manifest.chart import hook_name
from moorage.manifest.definition import Definition, Ref
from moorage.manifest.manifest import Manifest
from moorage.manifest.scope import placed
from moorage.manifest.secrets import masked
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
    outcomes = (context.redacted(_compared(before.get(key), after.get(key))) for key in after | before)
    named = (f"revision {each.number}" + (f" ({each.source})" if each.source else "") for each in revisions)
    notes = [f"from {' to '.join(named)}, as they are stored"]
    if old.settings != new.settings:
        notes.append("the ignored paths, health rules or roll-on-config differ too")
    return context.result("plan", outcomes, revision=second, notes=tuple(notes))


def _objects(context: Context, manifest: Manifest) -> dict[tuple[Ref, str], Definition]:
    """Keys each object by its ref and a suffix, since a hook may share its name with another object, or have none."""
    bare = list(map(unwrapped, manifest.definitions))
    is_namespaced, found = scopes(context.mapper.discovery, bare), dict[tuple[Ref, str], Definition]()
    for each in (placed(definition, context.release.namespace, is_namespaced) for definition in bare):
        is_plain = each.ref.name and (each.ref, "") not in found
        found[each.ref, "" if is_plain else f"{each.body['metadata'].get('generateName')} {hook_name(each)}"] = each
    return found


def _compared(old: Definition | None, new: Definition | None) -> Outcome:
    shown, found = new or old, tuple[Change, ...]()
    assert shown
    if old and new:
        action = Action.UPDATE if (found := changes(old.body, new.body)) else Action.UNCHANGED
    elif new:
        action, found = Action.CREATE, (Change("", None, masked(new.body)),)
    else:
        action = Action.DELETE
    return Outcome(shown.ref, shown.body["apiVersion"], State.UNKNOWN, action=action, changes=found)
