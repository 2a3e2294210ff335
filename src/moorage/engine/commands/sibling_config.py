"""`rollOnConfig` across releases: the ConfigMaps and Secrets that one release defines and another's pods use."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from moorage.engine.commands.records import Recorded
from moorage.engine.context import Context
from moorage.engine.observe.history import read_content, read_revision
from moorage.engine.plan.desired import Inputs
from moorage.engine.plan.objects import CONFIG_KINDS, ROLLING, config_digest, followed_config
from moorage.engine.plan.siblings import Sibling, defined_by
from moorage.errors import MoorageError
from moorage.graph.bundle import Bundle
from moorage.manifest.definition import Definition, Ref
from moorage.messages import Message
from moorage.tasks import all_of


async def with_sibling_config(
    release: Recorded, inputs: Inputs, bundle: Bundle, running: Sequence[Sibling], idle: Iterable[Recorded]
) -> Inputs:
    """Return the inputs with a digest of each such object: as this run writes it, or else as it was last deployed.

    An object that no release is known to define keeps its earlier digest, so that not knowing it restarts nothing.
    """
    context, record = release
    if not (wanted := _followed_outside(inputs, bundle)):
        return inputs
    holders = [each for each in idle if not wanted.isdisjoint(each.record.inventory)]
    deployed = await all_of(map(_deployed, holders))
    known = {r: each[r] for each in (*deployed, *(s.defined for s in running)) for r in wanted & each.keys()}
    digests = {}
    if record.latest and wanted - known.keys():
        with suppress(MoorageError):
            earlier = (await read_content(context, record, record.latest)).settings.sibling_config
            digests = {key: earlier[key] for key in earlier.keys() & map(str, wanted)}
    digests |= {str(ref): config_digest([each], context.release.id) for ref, each in known.items()}
    settings = msgspec.structs.replace(inputs.settings, sibling_config=dict(sorted(digests.items())))
    return replace(inputs, settings=settings)


async def warn_of_stale_pods(context: Context, defined: Mapping[Ref, Definition], idle: Iterable[Recorded]) -> None:
    """Warn of each release outside the run whose pods would restart for an object that the run defines."""
    config = {str(ref): each for ref, each in defined.items() if ref.group_kind in CONFIG_KINDS}
    namespaces = {each.ref.namespace for each in config.values()}

    async def check(other: Recorded) -> None:
        if not other.record.latest:
            return
        with suppress(MoorageError):
            stored = (await read_content(other.context, other.record, other.record.latest)).settings.sibling_config
            for key in sorted(stored.keys() & config.keys()):
                if stored[key] != config_digest([config[key]], other.context.release.id):
                    name = other.context.name
                    text = f"the pods of release {name} keep the old {key} until that release is applied too"
                    context.events.warn(Message(text, "stale-config", release=name, object=key))

    def has_pods_there(other: Recorded) -> bool:
        return any(ref.group_kind in ROLLING and ref.namespace in namespaces for ref in other.record.inventory)

    await all_of(map(check, filter(has_pods_there, idle)))


def _followed_outside(inputs: Inputs, bundle: Bundle) -> set[Ref]:
    used = {ref for d in bundle.definitions for ref in followed_config(d, bundle.policies[d.ref], inputs.settings)}
    return used - defined_by(bundle).keys() if used else used


async def _deployed(release: Recorded) -> Mapping[Ref, Definition]:
    context, record = release
    with suppress(MoorageError):
        if record.latest:
            inputs = await read_revision(context, record, record.latest)
            return defined_by(inputs.expand(context.mapper.discovery, context.release.namespace))
    return {}
